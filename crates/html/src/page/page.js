// The frame of every page: its data, its bar and its theme.

/** The bytes of a block that `pack` in document.rs made. */
async function unpack(name) {
  const holder = document.getElementById(`packed-${name}`);
  const packed =
    Uint8Array.fromBase64?.(holder.text) ?? Uint8Array.from(atob(holder.text), (it) => it.charCodeAt(0));
  return new Response(
    new Blob([packed]).stream().pipeThrough(new DecompressionStream('deflate')),
  ).arrayBuffer();
}

const theme = {
  system: matchMedia('(prefers-color-scheme: dark)'),

  set(isDark) {
    document.documentElement.dataset.theme = isDark ? 'dark' : 'light';
    dispatchEvent(new Event('theme'));
  },

  toggle: () => theme.set(document.documentElement.dataset.theme !== 'dark'),
  colour: (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`),
};

/** Each section is a title and its content; one with none is left out. */
function layOut(subject, sections) {
  sections = sections.filter(([, content]) => content);
  document.title = `${printable(subject).slice(0, 200)} · kernscope`;
  const idOf = (title) => title.toLowerCase().replaceAll(' ', '-');
  const section = ([title, content]) =>
    h('section', { id: idOf(title), 'aria-label': title }, h('h2', title), content);
  document.body.append(
    h(
      'header',
      h('b.brand', 'kernscope'),
      h('h1', { title: subject }, subject),
      h(
        'nav',
        sections.map(([title]) => h('a', { href: `#${idOf(title)}` }, title)),
      ),
      h('button', { onclick: theme.toggle, 'aria-label': 'Switch between light and dark' }, '◐'),
    ),
    h('main', sections.map(section)),
    tip.element,
  );
}

function focusSearch(event) {
  if (event.key !== '/' || event.target.matches('input, select')) return;
  document.querySelector('.table input')?.focus();
  event.preventDefault();
}

async function start() {
  theme.set(theme.system.matches);
  theme.system.addEventListener('change', (event) => theme.set(event.matches));
  addEventListener('keydown', focusSearch);
  addEventListener('scroll', () => tip.hide());
  try {
    await build(JSON.parse(new TextDecoder().decode(await unpack('data'))));
  } catch (error) {
    document.body.append(
      finding('warning', 'Unreadable', `This page is damaged, or the browser is too old for it: ${error}`),
    );
    throw error;
  } finally {
    document.body.ariaBusy = false;
  }
}
