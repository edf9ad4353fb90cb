// Quantities as the terminal's tables give them. Each gives null for a missing value.

const ifPresent =
  (format) =>
  (value, ...rest) =>
    value == null ? null : format(value, ...rest);

function scaled(value, step, units, decimalsOfFirst = 0) {
  let unit = 0;
  for (; value >= 999.5 && unit + 1 < units.length; unit++) value /= step;
  const decimals = value < 9.995 ? 2 : value < 99.95 ? 1 : 0;
  return `${value.toFixed(unit ? decimals : Math.min(decimals, decimalsOfFirst))} ${units[unit]}`;
}

const duration = ifPresent((ns) => scaled(ns, 1000, ['ns', 'µs', 'ms', 's']));
/** Two durations, in nanoseconds if they would otherwise read the same. */
const durationsApart = (a, b) =>
  [a, b].map(
    a !== b && duration(a) === duration(b) ? (ns) => `${count(Math.round(ns))} ns` : (ns) => duration(ns),
  );
const bytes = ifPresent((size) => scaled(size, 1024, ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB']));
const rate = ifPresent((value, unit) => scaled(value, 1000, ['', 'k', 'M', 'G', 'T', 'P'], 2) + unit);
const bandwidth = (value) => rate(value, 'B/s');
const count = ifPresent(new Intl.NumberFormat('en-US', { maximumFractionDigits: 4 }).format);
const counted = (number, noun) =>
  `${count(number)} ${noun}${number === 1 ? '' : noun.endsWith('s') ? 'es' : 's'}`;

/** What is not nothing or everything never reads as 0 or 100. */
const percent = ifPresent((share) => {
  if (!Number.isFinite(share)) return null;
  if (share > 0 && share < 0.0005) return '<0.1%';
  return share > 0.9995 && share < 1 ? '>99.9%' : `${(100 * share).toFixed(1)}%`;
});

/** An instant of the run, fine enough to tell it from one that is `step` ns away. */
function moment(ns, step = 1e6) {
  return `${(ns / 1e9).toFixed(clamp(9 - Math.floor(Math.log10(step) + 1e-9), 0, 9))} s`;
}

const extent = (sizes) =>
  sizes.slice(0, Math.max(1, sizes.findLastIndex((size) => size !== 1) + 1)).join(' × ');
const clamp = (value, least, most) => Math.max(least, Math.min(most, value));
const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
const greatest = (items, of) => items.reduce((most, item) => Math.max(most, of(item)), -Infinity);
const least = (items, of) => -greatest(items, (item) => -of(item));

function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) groups.get(keyOf(item))?.push(item) ?? groups.set(keyOf(item), [item]);
  return groups;
}
