// Scales and axes for SVG plots. A scale puts a value between 0 and 1, and has ticks.

/** The least of 1, 2 or 5 times a power of ten that is at least `size`. */
function roundStep(size) {
  const power = 10 ** Math.floor(Math.log10(size));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= size * (1 - 1e-9));
}

function multiples(step, from, to) {
  const first = Math.ceil(from / step);
  return Array.from({ length: Math.floor(to / step + 1e-9) - first + 1 }, (_, at) => (first + at) * step);
}

function linearScale(from, to) {
  if (to <= from) [from, to] = [from - 1, to + 1];
  return {
    place: (value) => (value - from) / (to - from),
    ticks: multiples(roundStep((to - from) / 6), from, to),
  };
}

function logScale(from, to) {
  const inner = linearScale(Math.log10(from), Math.log10(to));
  const decades = Math.log10(to / from);
  const powers = multiples(Math.max(1, Math.ceil(decades / 7)), Math.floor(Math.log10(from)), Math.log10(to));
  const round = powers.flatMap((power) =>
    (decades > 2.5 ? [1] : [1, 2, 5]).map((factor) => factor * 10 ** power),
  );
  const ticks =
    decades < 1 ? linearScale(from, to).ticks : round.filter((tick) => tick >= from && tick <= to);
  return { place: (value) => inner.place(Math.log10(value)), ticks };
}

/** An axis is a scale with a `title` and a `format`. `marks` gets functions from values to coordinates. */
function plot(label, [wide, high], across, up, marks) {
  const [left, right, top, bottom] = [up.margin ?? 54, wide - 18, 12, high - 42];
  const x = (value) => left + (right - left) * across.place(value);
  const y = (value) => bottom + (top - bottom) * up.place(value);
  const text = (attributes, content) => h('text', { 'text-anchor': 'middle', ...attributes }, content);
  return h(
    'svg.plot',
    { viewBox: `0 0 ${wide} ${high}`, role: 'group', 'aria-label': label },
    across.ticks.map((tick) => [
      h('line.grid', { x1: x(tick), x2: x(tick), y1: top, y2: bottom }),
      text({ x: x(tick), y: bottom + 16 }, across.format(tick)),
    ]),
    up.ticks.map((tick) => [
      h('line.grid', { x1: left, x2: right, y1: y(tick), y2: y(tick) }),
      text({ x: left - 7, y: y(tick) + 4, 'text-anchor': 'end' }, up.format(tick)),
    ]),
    text({ x: (left + right) / 2, y: high - 5 }, across.title),
    text({ transform: `translate(11 ${(top + bottom) / 2}) rotate(-90)` }, up.title),
    marks(x, y),
  );
}
