// Draws the timeline. A frame costs by its pixels, and not by the events in view.

const GUTTER = 168;
/** A slice of so many pixels gets an edge, and of so many a name. */
const [EDGED_WIDTH, NAMED_WIDTH] = [4, 30];
const LETTER_WIDTH = 6.1;
const [LEAST_OPACITY, FADED_OPACITY] = [0.5, 0.35];

/** As ImageData holds it, with no opacity. */
function inkOf(colour) {
  const value = parseInt(colour.slice(1), 16);
  return (value >> 16) | (value & 0xff00) | ((value & 0xff) << 16);
}

/** Colours one line of pixels, each the stronger the busier it is. Gives the slices that are wide,
 * and ends each of those with a clear pixel. */
function sweep(row, from, step, pixels, edgedWidth) {
  const { start, end, busy } = row;
  const ink = (at, share) =>
    row.inks[row.label[at]] | ((255 * (LEAST_OPACITY + (1 - LEAST_OPACITY) * clamp(share, 0, 1))) << 24);
  const wide = [];
  for (let x = 0, first = seek(end, from); first < start.length;) {
    x = Math.max(x, Math.floor((start[first] - from) / step));
    if (x >= pixels.length) break;
    const left = from + x * step;
    const right = left + step;
    const last = seek(start, right, first + 1) - 1;
    const before = busy[first] + Math.max(0, left - start[first]) * row.density(first);
    const after = busy[last + 1] - Math.max(0, end[last] - right) * row.density(last);
    // The slice halfway through the pixel's busy time, so that colours show in proportion to time.
    const middle = Math.min(last, seek(busy, (before + after) / 2, first + 1) - 1);
    pixels[x++] = ink(middle, (after - before) / step);
    first = end[last] > right ? last : last + 1;
    const until = Math.min(pixels.length, Math.floor((end[last] - from) / step));
    if (until > x) {
      pixels.fill(ink(last, row.density(last)), x, until);
      if (until - x >= edgedWidth) {
        wide.push(last);
        if (until < pixels.length) pixels[until - 1] = 0;
      }
      x = until;
    }
  }
  return wide;
}

/** The mean of each of a curve's parts in each of `length` steps; NaN where nothing was sampled. */
function resample({ start, end, parts }, from, step, length) {
  const [covered, ...sums] = [null, ...parts].map(() => new Float64Array(length));
  for (let at = seek(end, from); at < start.length && start[at] < from + length * step; at++) {
    const left = Math.max(0, (start[at] - from) / step);
    const right = Math.min(length, (end[at] - from) / step);
    for (let x = Math.floor(left); x < right; x++) {
      const weight = Math.min(right, x + 1) - Math.max(left, x);
      covered[x] += weight;
      for (let part = 0; part < parts.length; part++) sums[part][x] += weight * parts[part].values[at];
    }
  }
  return sums.map((all) => all.map((total, x) => total / covered[x]));
}

const fitted = (text, room) =>
  text.length * LETTER_WIDTH <= room ? text : `${text.slice(0, Math.max(0, room / LETTER_WIDTH - 1))}…`;

/** A canvas that is drawn on in CSS pixels, in the theme's colours. */
class Surface {
  constructor(canvas) {
    this.canvas = canvas;
    this.pen = canvas.getContext('2d');
  }

  begin() {
    const { canvas, pen } = this;
    [this.wide, this.high, this.ratio] = [canvas.clientWidth, canvas.clientHeight, devicePixelRatio];
    const size = [Math.round(this.wide * this.ratio), Math.round(this.high * this.ratio)];
    if (canvas.width !== size[0] || canvas.height !== size[1]) [canvas.width, canvas.height] = size;
    this.colours = Object.fromEntries(
      ['surface', 'sunken', 'text', 'muted', 'line', 'accent'].map((name) => [name, theme.colour(name)]),
    );
    this.family = theme.colour('sans');
    pen.setTransform(this.ratio, 0, 0, this.ratio, 0, 0);
    pen.textBaseline = 'middle';
    pen.textRendering = 'optimizeSpeed';
    pen.imageSmoothingEnabled = false;
    this.box('surface', 0, 0, this.wide, this.high);
    this.weigh(400);
  }

  weigh(weight) {
    this.pen.font = `${weight} 11px ${this.family}`;
  }

  box(colour, x, y, wide, high, opacity = 1) {
    Object.assign(this.pen, { fillStyle: this.colours[colour] ?? colour, globalAlpha: opacity });
    this.pen.fillRect(x, y, wide, high);
    this.pen.globalAlpha = 1;
  }

  write(colour, text, x, y, room, textAlign = 'left') {
    Object.assign(this.pen, { fillStyle: this.colours[colour] ?? colour, textAlign });
    this.pen.fillText(printable(fitted(text, room)), x, y, room);
  }

  /** Columns of `heights`, as shares, across a box. */
  area(colour, heights, x, y, wide, high) {
    const { pen, ratio } = this;
    const edge = (at) => Math.round((x + (at * wide) / heights.length) * ratio) / ratio;
    const top = (at) => Math.ceil(high * Math.min(heights[at], 1) * ratio - 0.1) / ratio;
    pen.fillStyle = this.colours[colour] ?? colour;
    // Boxes are drawn much faster than one jagged path is filled.
    for (let at = 0, next = 1; at < heights.length; at = next++) {
      const tall = top(at);
      while (top(next) === tall) next++;
      if (tall > 0) pen.fillRect(edge(at), y + high, edge(next) - edge(at), -tall);
    }
  }
}

class LanePainter extends Surface {
  strip = document.createElement('canvas').getContext('2d');
  hatch = this.makeHatch();

  makeHatch() {
    const tile = h('canvas', { width: 6, height: 6 }).getContext('2d');
    tile.fillStyle = '#10182855';
    for (let at = 0; at < 6; at++) tile.fillRect(at, 5 - at, 1, 1);
    return this.pen.createPattern(tile.canvas, 'repeat');
  }

  /** `lanes` are those in sight. With `marked`, which gives a part of a row, the rest fades. */
  paint({ from, to, ticks, lanes, scrolled, marked, selected, band, pauses }) {
    this.begin();
    const columns = Math.max(1, Math.round((this.wide - GUTTER) * this.ratio));
    // Columns keep their times while the view moves, or their colours would flicker.
    this.step = (to - from) / columns;
    this.from = Math.floor(from / this.step) * this.step;
    const [paused] = resample(pauses, this.from, this.step * this.ratio, this.wide - GUTTER);
    this.area('line', paused, GUTTER, 0, this.wide - GUTTER, this.high);
    ticks.forEach((tick) => this.box('line', Math.round(this.x(tick)), 0, 1, this.high, 0.6));
    const layers = lanes
      .filter((lane) => lane.row)
      .flatMap((lane) => {
        const whole = {
          row: lane.row,
          y: lane.y - scrolled + 1,
          high: lane.high - 2,
          opacity: marked ? FADED_OPACITY : 1,
        };
        return marked ? [whole, { ...whole, row: marked(lane), opacity: 1 }] : [whole];
      });
    this.paintRows(layers, columns);
    for (const lane of lanes) this.paintLane(lane, lane.y - scrolled);
    if (selected)
      this.outline(selected.lane.row.slice(selected.at), selected.lane.y - scrolled, selected.lane.high);
    if (band) this.box('accent', this.x(band[0]), 0, this.x(band[1]) - this.x(band[0]), this.high, 0.2);
  }

  x(time) {
    return clamp(GUTTER + (time - this.from) / this.step / this.ratio, GUTTER, this.wide);
  }

  paintRows(layers, columns) {
    if (!layers.length) return;
    const { pen, strip } = this;
    const image = new ImageData(columns, layers.length);
    const line = (at) => new Uint32Array(image.data.buffer, 4 * columns * at, columns);
    const wide = layers.map(({ row }, at) =>
      sweep(row, this.from, this.step, line(at), EDGED_WIDTH * this.ratio),
    );
    if (strip.canvas.width !== columns || strip.canvas.height < layers.length) {
      Object.assign(strip.canvas, { width: columns, height: layers.length });
    }
    strip.putImageData(image, 0, 0);
    layers.forEach((layer, at) => {
      pen.globalAlpha = layer.opacity;
      pen.drawImage(strip.canvas, 0, at, columns, 1, GUTTER, layer.y, this.wide - GUTTER, layer.high);
      pen.globalAlpha = 1;
      this.hatchMerged(layer, wide[at]);
      wide[at].forEach((slice) => this.name(layer, slice));
    });
  }

  /** Neighbours share one box, since each box takes long to draw. */
  hatchMerged({ row, y, high, opacity }, slices) {
    const runs = [];
    for (const at of slices.filter((it) => row.eventsOf(it) > 1)) {
      const [left, right] = [this.x(row.start[at]), this.x(row.end[at])];
      if (left - runs.at(-1)?.right < EDGED_WIDTH) runs.at(-1).right = right;
      else runs.push({ left, right });
    }
    runs.forEach(({ left, right }) => this.box(this.hatch, left, y, right - left, high, opacity));
  }

  name({ row, y, high, opacity }, at) {
    const [left, right, events] = [this.x(row.start[at]), this.x(row.end[at]), row.eventsOf(at)];
    if (right - left < NAMED_WIDTH) return;
    const text = events > 1 ? `${count(events)} merged` : row.labels[row.label[at]].name;
    const colour = opacity < 1 ? 'muted' : row.density(at) < 0.3 ? 'text' : '#101828';
    this.write(colour, text, left + 4, y + high / 2 + 0.5, right - left - 7);
  }

  paintLane({ title, remark, group, curve, high }, y) {
    if (group) {
      this.box('sunken', 0, y, this.wide, high);
      this.weigh(600);
      this.write('text', `${group.isFolded ? '▸' : '▾'}  ${group.title}`, 10, y + high / 2, this.wide);
      return this.weigh(400);
    }
    if (curve) {
      const means = resample(curve, this.from, this.step * this.ratio, this.wide - GUTTER);
      const tops = means.map((own, part) =>
        own.map((value, x) => (value + (curve.isStacked && part ? means[0][x] : 0)) / curve.top),
      );
      const order = curve.isStacked ? [...tops.keys()].reverse() : tops.keys();
      for (const part of order)
        this.area(curve.parts[part].colour, tops[part], GUTTER, y + 3, this.wide - GUTTER, high - 3);
    }
    if (!title) return;
    this.box('line', 0, y, this.wide, 1 / this.ratio);
    const room = GUTTER - 32 - (remark?.length ?? 0) * LETTER_WIDTH;
    this.write('text', title, 22, y + high / 2 + 0.5, room);
    if (remark) this.write('muted', remark, GUTTER - 8, y + high / 2 + 0.5, GUTTER, 'right');
  }

  outline({ start, end }, y, high) {
    const [left, right] = [this.x(start), this.x(end)];
    if (end < this.from) return;
    Object.assign(this.pen, { strokeStyle: this.colours.text, lineWidth: 2 });
    this.pen.strokeRect(left, y + 1, Math.max(right - left, 1), high - 2);
  }
}

/** The whole run with the part in view, and under it the ruler. */
class OverviewPainter extends Surface {
  static HIGH = 34;

  paint({ from, to, ticks, tickStep, whole, activity, excerpts }) {
    this.begin();
    const [wide, high] = [this.wide - GUTTER, OverviewPainter.HIGH];
    const x = (time) => GUTTER + (wide * (time - whole[0])) / (whole[1] - whole[0]);
    this.box('sunken', GUTTER, 0, wide, high);
    this.area('accent', activity.shares, GUTTER, 4, x(activity.until) - GUTTER, high - 4);
    this.box('surface', GUTTER, 0, x(from) - GUTTER, high, 0.62);
    this.box('surface', x(to), 0, this.wide, high, 0.62);
    excerpts.forEach(([start, end]) =>
      this.box('#35b083', x(start), high + 1, Math.max(4, x(end) - x(start)), 4),
    );
    Object.assign(this.pen, { strokeStyle: this.colours.text, lineWidth: 1 });
    this.pen.strokeRect(
      Math.round(x(from)) + 0.5,
      0.5,
      Math.max(1, Math.round(x(to) - x(from)) - 1),
      high - 1,
    );
    this.write('text', 'Busy, whole run', 10, high / 2, GUTTER);
    this.write('muted', `${duration(to - from)} in view`, 10, this.high - 9, GUTTER);
    for (const tick of ticks) {
      const at = Math.round(GUTTER + (wide * (tick - from)) / (to - from));
      this.box('line', at, this.high - 16, 1, 16);
      this.write('muted', moment(tick, tickStep), at + 4, this.high - 9, GUTTER);
    }
  }
}
