// Builds the document. Strings only ever become text nodes and attributes, never markup.

const SVG_TAGS = new Set(['svg', 'g', 'path', 'rect', 'circle', 'line', 'text']);
const LONGEST_TEXT = 20_000;
const PALETTE = [
  '#6ea8f7',
  '#f7a455',
  '#5fc9a0',
  '#ee8497',
  '#b197f0',
  '#e3c84e',
  '#5cc6de',
  '#e892d4',
  '#a3cc62',
  '#d0a382',
  '#8f9ff2',
  '#f58f72',
];
const colourAt = (index) => PALETTE[index % PALETTE.length];

function colourOf(name) {
  let hash = 0;
  for (let at = 0; at < name.length; at++) hash = (Math.imul(hash, 31) + name.charCodeAt(at)) >>> 0;
  return colourAt(hash % 1009);
}

/** Escapes what is invisible or would reorder the text around it, and cuts what would stall the layout. */
const printable = (text) =>
  (text.length > LONGEST_TEXT ? `${text.slice(0, LONGEST_TEXT)}…` : text).replace(
    /[^\P{Cc}\t\n]|[\u200e\u200f\u2028-\u202e\u2066-\u2069]/gu,
    (it) => `\\u{${it.codePointAt(0).toString(16)}}`,
  );

/** `h('td.name', {title, onclick}, children...)`. The attributes are optional; absent children are left out. */
function h(selector, ...children) {
  const [tag, ...classes] = selector.split('.');
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS('http://www.w3.org/2000/svg', tag)
    : document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith('on')) element.addEventListener(name.slice(2), value);
    else if (value != null) element.setAttribute(name, value);
  }
  return fill(element, children);
}

function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child) element.append(child instanceof Node ? child : printable(child));
  }
  return element;
}

const card = (title, remark, ...children) =>
  h('div.card', title && h('h3', title, ' ', remark && h('small', remark)), children);
const note = (...children) => h('p.note', children);
const swatch = (colour) => h('i.swatch', { style: `background:${colour}` });
const width = (share) => `${100 * clamp(share || 0, 0, 1)}%`;

/** Pairs of a title and a value; those with no value are left out. */
const facts = (pairs) =>
  h(
    'dl.facts',
    pairs.filter(([, value]) => value).map(([title, value]) => h('div', h('dt', title), h('dd', value))),
  );

/** A bar for a share, with a whisker from `low` to `high`. */
const meter = (share, { colour, low, high } = {}) =>
  h(
    'span.meter',
    h('i', { style: `width:${width(share)};background:${colour ?? 'var(--accent)'}` }),
    high > low && h('b', { style: `left:${width(low)};width:${width(Math.min(high, 1) - low)}` }),
  );

const gauge = (text, share, options) => text && h('span.gauge', h('span', text), meter(share, options));

/** Parts of a whole, each with a title, a size, a colour and a text. */
function stack(parts) {
  const shown = parts.filter((part) => part.size > 0);
  const whole = sum(shown, (part) => part.size);
  return h(
    'div.stack',
    h(
      'div.parts',
      shown.map((part) => h('i', { style: `width:${width(part.size / whole)};background:${part.colour}` })),
    ),
    h(
      'ul.legend',
      shown.map((part) =>
        h('li', { title: part.hint }, swatch(part.colour), part.title, ' ', h('b', part.text)),
      ),
    ),
  );
}

function choice(title, options, chosen, onChange) {
  const option = (text, index) => h('option', { selected: index === chosen ? '' : null }, text);
  return h(
    'label.choice',
    title,
    h('select', { onchange: (event) => onChange(event.target.selectedIndex) }, options.map(option)),
  );
}

const tip = {
  element: h('div.tip', { role: 'tooltip', hidden: '' }),

  show(x, y, ...children) {
    const element = fill(this.element, children);
    element.hidden = false;
    const top = y + 18 + element.offsetHeight < innerHeight ? y + 18 : y - 10 - element.offsetHeight;
    element.style.translate = `${clamp(x + 12, 0, innerWidth - element.offsetWidth - 20)}px ${top}px`;
  },

  hide() {
    this.element.hidden = true;
  },

  /** The attributes that give an element a tip, under the pointer or with the focus. */
  of: (content) => ({
    onpointermove: (event) => tip.show(event.clientX, event.clientY, content(event)),
    onfocus(event) {
      const { left, bottom } = event.target.getBoundingClientRect();
      if (event.target.matches(':focus-visible')) tip.show(left, bottom - 12, content(event));
    },
    onpointerleave: () => tip.hide(),
    onblur: () => tip.hide(),
  }),
};

const finding = (kind, title, ...text) => h(`div.finding.${kind}`, h('b', title), h('div', text));
