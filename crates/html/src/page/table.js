// A sortable, searchable table that holds one page of its rows in the document.

/** `value` is what a column sorts by. `show` gets that and the row, and gives null for a missing figure. */
const figure = (title, value, show, hint) => ({ title, value, show, hint });
const words = (title, value, show = (text) => text) => ({ title, value, show, isWords: true });
const picture = (title, show, hint) => ({
  title,
  value: () => 0,
  show: (_, row) => show(row),
  hint,
  isFixed: true,
});
/** It is left out of a narrow table. */
const minor = (column) => ({ ...column, isMinor: true });
const longName = (text) => h('span.name', { title: text }, text);

function sortRows(rows, column, direction) {
  const keyed = rows.map((row) => [column.value(row), row]);
  const order = ([a], [b]) => (a == null) - (b == null) || direction * ((a > b) - (a < b));
  return keyed.sort(order).map(([, row]) => row);
}

/** `searched` gives a row's text, in which every word of a search must be. */
function table(title, columns, rows, { pageRows = 10, searched, onOpen } = {}) {
  columns = columns.filter(Boolean);
  let [sorted, shown, first, wanted] = [rows, rows, 0, []];
  const [body, position, texts] = [h('tbody'), h('span', { role: 'status' }), new Map()];
  const turn = (text, pages) => h('button', { onclick: () => draw(first + pages * pageRows) }, text);
  const [previous, next] = [turn('Previous', -1), turn('Next', 1)];
  const kind = (column) =>
    (column.isWords || column.isFixed ? 'words' : 'figure') + (column.isMinor ? '.minor' : '');

  function draw(from) {
    const isOutside = (at) => at < 0 || at >= Math.max(shown.length, 1);
    if (isOutside(from)) return;
    first = from;
    const cell = (row, column) =>
      h(`td.${kind(column)}`, column.show(column.value(row), row) ?? h('span.absent', '–'));
    const line = (row) =>
      h(
        onOpen ? 'tr.opens' : 'tr',
        onOpen && { onclick: () => onOpen(row) },
        columns.map((column) => cell(row, column)),
      );
    fill(body, shown.slice(first, first + pageRows).map(line));
    const last = Math.min(first + pageRows, shown.length);
    fill(
      position,
      last ? `${count(first + 1)} to ${count(last)} of ${count(shown.length)}` : 'Nothing matches',
    );
    previous.ariaDisabled = isOutside(first - pageRows);
    next.ariaDisabled = isOutside(first + pageRows);
  }

  function filter() {
    const text = (row) => texts.get(row) ?? texts.set(row, searched(row).toLowerCase()).get(row);
    shown = sorted.filter((row) => wanted.every((word) => text(row).includes(word)));
    draw(0);
  }

  function sort(column, head) {
    const isAscending = head.ariaSort ? head.ariaSort === 'descending' : column.isWords;
    heads.forEach((other) => other.removeAttribute('aria-sort'));
    head.ariaSort = isAscending ? 'ascending' : 'descending';
    sorted = sortRows(rows, column, isAscending ? 1 : -1);
    filter();
  }

  function search(event) {
    wanted = event.target.value.toLowerCase().split(/\s+/).filter(Boolean);
    filter();
  }

  function step(event) {
    const row = event.target.closest('tr');
    const other = { ArrowDown: row.nextElementSibling, ArrowUp: row.previousElementSibling }[event.key];
    if (!other) return;
    other.querySelector('button')?.focus();
    event.preventDefault();
  }

  const heads = columns.map((column, at) =>
    h(
      `th.${kind(column)}`,
      { scope: 'col', title: column.hint },
      column.isFixed ? column.title : h('button', { onclick: () => sort(column, heads[at]) }, column.title),
    ),
  );
  body.addEventListener('keydown', step);
  draw(0);
  const label = `Search ${title.toLowerCase()}`;
  return h(
    'div.table',
    searched && h('input', { type: 'search', placeholder: label, 'aria-label': label, oninput: search }),
    h('div.scrolls', h('table', { 'aria-label': title }, h('thead', h('tr', heads)), body)),
    rows.length > pageRows && h('div.pager', position, previous, next),
  );
}
