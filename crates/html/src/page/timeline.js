// The timeline's view, and how the pointer and the keys move it.

const LANE_HEIGHTS = { group: 24, curve: 28, row: 22 };
const TICK_SPACING = 120;
const NARROWEST_VIEW_NS = 50;
/** The pointer may miss a slice, and a click may move, by so many pixels. */
const SLACK = 3;
const TIMELINE_KEYS = 'Pan: drag, A, D. Zoom: Ctrl+wheel, Shift+drag, W, S. Select: arrows. Fit: F.';

function describeSlice({ start, end, busy, events, bytes: size, label }) {
  const figures = [
    ['Start', moment(start, 1)],
    [events > 1 ? 'Span' : 'Duration', duration(end - start)],
    ['Busy', events > 1 && percent(busy / (end - start))],
    ['Longest', events > 1 && label.name],
    ['Size', size && bytes(size)],
    ['Grid', events === 1 && label.grid && extent(label.grid)],
    ['Block', events === 1 && label.block && extent(label.block)],
  ];
  return [
    h('b', swatch(label.colour), events > 1 ? `${count(events)} events, merged` : label.name),
    facts(figures),
  ];
}

function describePoint({ title, curve }, time) {
  const at = seek(curve.end, time);
  if (!(curve.start[at] <= time)) return null;
  const basis = `${counted(curve.samples[at], 'sample')} over ${duration(curve.end[at] - curve.start[at])}`;
  return [
    h('b', title),
    facts([...curve.parts.map((part) => [part.name, curve.format(part.values[at])]), ['From', basis]]),
  ];
}

class Timeline {
  constructor(run, { groups, layers, streams }) {
    const [start, end] = run.packed.span_ns;
    Object.assign(this, { run, groups, streams, whole: [start, Math.max(end, start + NARROWEST_VIEW_NS)] });
    [this.from, this.to] = this.whole;
    const bins = run.report.devices.map((device) => run.packed.activity[device.index]);
    const shares = (bins[0] ?? []).map((_, at) => sum(bins, (own) => own[at]) / bins.length / 100);
    this.activity = { shares, until: start + shares.length * run.packed.bin_ns };
    const merged = layers.filter((layer) => layer.isMerged);
    const [period, excerpt] = [streams.period_ns, least(merged, (layer) => layer.excerpt_ns)];
    this.excerpts =
      excerpt > 0 && excerpt < period
        ? multiples(period, 0, end - start).map((at) => [start + at, start + at + excerpt])
        : [];
    const [starts, ends] = [0, 1].map((side) => run.packed.pauses_ns.map((pause) => pause[side]));
    this.pauses = { start: starts, end: ends, parts: [{ values: starts.map(() => 1) }] };
    this.element = this.build();
    this.arrange();
    new ResizeObserver(() => this.paint()).observe(this.scroller);
    addEventListener('theme', () => this.paint());
  }

  build() {
    const button = (text, label, onclick) => h('button', { onclick, 'aria-label': label }, text);
    const find = ({ target }) => {
      const wanted = target.value.trim().toLowerCase();
      this.sought = wanted && ((label) => label.name.toLowerCase().includes(wanted));
      this.mark();
    };
    this.overview = new OverviewPainter(
      h('canvas.overview', {
        'aria-hidden': true,
        onpointerdown: (event) => this.dragOverview(event),
      }),
    );
    this.painter = new LanePainter(
      h('canvas.lanes', {
        onpointerdown: (event) => this.drag(event),
        onpointermove: (event) => this.hover(event),
        onpointerleave: () => tip.hide(),
        ondblclick: (event) => this.zoom(0.25, this.timeAt(event)),
      }),
    );
    this.content = h('div', this.painter.canvas);
    this.scroller = h(
      'div.scroller',
      {
        tabindex: 0,
        role: 'application',
        'aria-label': `Timeline. ${TIMELINE_KEYS}`,
        onscroll: () => this.redraw(),
        onkeydown: (event) => this.press(event),
      },
      this.content,
    );
    [this.status, this.selection] = [h('p.status'), h('div.selection', { 'aria-live': 'polite' })];
    const onkeydown = (event) => {
      if (event.key !== 'Enter') return;
      find(event);
      this.showLongest();
    };
    return h(
      'div.card.timeline',
      { onwheel: (event) => this.wheel(event) },
      h(
        'div.tools',
        h('input', {
          type: 'search',
          placeholder: 'Highlight by name',
          'aria-label': 'Highlight by name',
          oninput: find,
          onkeydown,
        }),
        h('small', TIMELINE_KEYS),
        this.excerpts.length > 0 && button('Next excerpt', null, () => this.nextExcerpt()),
        button('−', 'Zoom out', () => this.zoom(2)),
        button('+', 'Zoom in', () => this.zoom(0.5)),
        button('All', 'Show the whole run', () => this.show(...this.whole)),
      ),
      this.overview.canvas,
      this.scroller,
      this.selection,
      this.status,
    );
  }

  arrange() {
    let y = 0;
    this.lanes = this.groups.flatMap((group) => [{ group }, ...(group.isFolded ? [] : group.lanes)]);
    for (const lane of this.lanes) {
      Object.assign(lane, { y, high: LANE_HEIGHTS[lane.group ? 'group' : lane.curve ? 'curve' : 'row'] });
      y += lane.high;
    }
    this.bottoms = this.lanes.map((lane) => lane.y + lane.high);
    this.element.style.setProperty('--lanes', `${y}px`);
    this.select(null);
  }

  redraw() {
    this.frame ||= requestAnimationFrame(() => this.paint());
  }

  paint() {
    cancelAnimationFrame(this.frame);
    this.frame = 0;
    const {
      from,
      to,
      scroller: { scrollTop, clientHeight, clientWidth },
    } = this;
    if (clientWidth <= GUTTER) return;
    const tickStep = roundStep(Math.max(1, TICK_SPACING * this.nsPerPixel()));
    const ticks = multiples(tickStep, from, to);
    const lanes = this.lanes.slice(
      seek(this.bottoms, scrollTop + 1),
      seek(this.bottoms, scrollTop + clientHeight) + 1,
    );
    this.overview.canvas.style.width = `${clientWidth}px`;
    this.overview.paint({ ...this, ticks, tickStep });
    this.painter.paint({ ...this, ticks, lanes, scrolled: scrollTop });
    this.describeView(lanes);
  }

  /** Says what is an aggregate. */
  describeView(lanes) {
    let [events, merged, isCrowded] = [0, 0, false];
    for (const { row } of lanes.filter((lane) => lane.row)) {
      const [first, after] = [seek(row.end, this.from), seek(row.start, this.to)];
      const inRow = Math.max(0, row.events[after] - row.events[first]);
      events += inRow;
      merged += inRow - Math.max(0, after - first);
      isCrowded ||= (after - first) * this.nsPerPixel() > (this.to - this.from) / EDGED_WIDTH;
    }
    const hasMeans = lanes.some(
      ({ curve }) =>
        curve &&
        (curve.samples[seek(curve.end, this.from)] > 1 || curve.end[0] - curve.start[0] < this.nsPerPixel()),
    );
    const flags = `--from ${Math.floor(this.from)}ns --to ${Math.ceil(this.to)}ns`;
    fill(
      this.status,
      h('b', merged ? 'Aggregated. ' : 'Full detail. '),
      `${counted(events, 'event')} in view. `,
      isCrowded && 'Where they share a pixel, it is the stronger the busier it is. ',
      this.pauses.start[seek(this.pauses.end, this.from)] < this.to &&
        'Grey time is outside the recorded windows. ',
      hasMeans && 'Counters are means of several samples. ',
      merged > 0 && [
        `Short ones are merged into hatched blocks${this.excerpts.length ? ', except in the excerpts marked green' : ''}. `,
        'A page of a shorter part has more detail; this one is ',
        h('code', flags),
        '.',
      ],
    );
  }

  nsPerPixel() {
    return (this.to - this.from) / (this.scroller.clientWidth - GUTTER);
  }

  timeAt({ clientX }) {
    return (
      this.from +
      Math.max(0, clientX - this.scroller.getBoundingClientRect().left - GUTTER) * this.nsPerPixel()
    );
  }

  laneAt({ clientY }) {
    return this.lanes[
      seek(this.bottoms, clientY - this.scroller.getBoundingClientRect().top + this.scroller.scrollTop)
    ];
  }

  sliceAt(event) {
    const lane = this.laneAt(event);
    const near = event.offsetX >= GUTTER && lane?.row?.nearest(this.timeAt(event));
    return near && near.distance <= SLACK * this.nsPerPixel() ? { lane, at: near.at } : null;
  }

  show(from, to) {
    const [start, end] = this.whole;
    const length = clamp(to - from, NARROWEST_VIEW_NS, end - start);
    this.from = clamp((from + to - length) / 2, start, end - length);
    this.to = this.from + length;
    this.redraw();
  }

  pan(ns) {
    this.show(this.from + ns, this.to + ns);
  }

  zoom(factor, around = (this.from + this.to) / 2) {
    factor = Math.max(factor, NARROWEST_VIEW_NS / (this.to - this.from));
    this.show(around - (around - this.from) * factor, around + (this.to - around) * factor);
  }

  /** Brings a stretch into sight, with as much again on either side. */
  reveal(start, end) {
    this.show(2 * start - end, 2 * end - start);
    this.element.scrollIntoView({ block: 'nearest' });
  }

  nextExcerpt() {
    this.show(
      ...(this.excerpts.find(
        ([start, end]) => start > this.from && this.to < Math.min(end, this.whole[1]) - 1,
      ) ?? this.excerpts[0]),
    );
  }

  /** Fades all but the slices whose label passes, or else matches the search. */
  mark(passes = this.sought) {
    const [parts, verdicts] = [new Map(), new Map()];
    const once = (label) => verdicts.get(label) ?? verdicts.set(label, passes(label)).get(label);
    this.marked = passes && (({ row }) => parts.get(row) ?? parts.set(row, row.filter(once)).get(row));
    this.redraw();
  }

  /** Of the marked slices, preferring single events. */
  showLongest() {
    let best = null;
    for (const lane of this.marked ? this.lanes.filter((it) => it.row) : []) {
      const part = this.marked(lane);
      part.start.forEach((start, at) => {
        const length = part.eventsOf(at) > 1 ? -1 : part.end[at] - start;
        if (!best || length > best.length) best = { lane, length, start, end: part.end[at] };
      });
    }
    if (!best)
      return fill(this.selection, 'No open lane has such a slice; it may be merged with longer ones.');
    const { row } = best.lane;
    this.select({ lane: best.lane, at: seek(row.end, best.end, seek(row.start, best.start)) });
    this.reveal(best.start, best.end);
  }

  select(selected) {
    this.selected = selected;
    this.redraw();
    if (!selected) return fill(this.selection);
    const { lane, at } = selected;
    const slice = lane.row.slice(at);
    fill(this.selection, h('span', lane.of), describeSlice(slice));
    this.scroller.scrollTop = clamp(
      this.scroller.scrollTop,
      lane.y + lane.high - this.scroller.clientHeight,
      lane.y,
    );
    if (slice.end < this.from || slice.start > this.to) this.pan(slice.start - (this.from + this.to) / 2);
  }

  openSelected() {
    const { label, events } = this.selected?.lane.row.slice(this.selected.at) ?? {};
    if (events === 1 && label.kernel) this.run.open(label.kernel);
  }

  /** To the next slice along a row, or the nearest in the next row. */
  moveSelection(along, down) {
    const rows = this.lanes.filter((lane) => lane.row);
    if (!rows.length) return;
    if (!this.selected) return this.select({ lane: rows[0], at: rows[0].row.nearest(this.from).at });
    const { lane, at } = this.selected;
    const other = rows[clamp(rows.indexOf(lane) + down, 0, rows.length - 1)];
    const place =
      other === lane
        ? clamp(at + along, 0, lane.row.start.length - 1)
        : other.row.nearest(lane.row.start[at]).at;
    this.select({ lane: other, at: place });
  }

  press(event) {
    const slice = this.selected?.lane.row.slice(this.selected.at);
    const focus = slice && slice.start > this.from && slice.start < this.to ? slice.start : undefined;
    const action = {
      w: () => this.zoom(0.7, focus),
      s: () => this.zoom(1 / 0.7, focus),
      a: () => this.pan((this.from - this.to) / 8),
      d: () => this.pan((this.to - this.from) / 8),
      f: () => slice && this.reveal(slice.start, slice.end),
      0: () => this.show(...this.whole),
      arrowleft: () => this.moveSelection(-1, 0),
      arrowright: () => this.moveSelection(1, 0),
      arrowup: () => this.moveSelection(0, -1),
      arrowdown: () => this.moveSelection(0, 1),
      enter: () => this.openSelected(),
      escape: () => this.select(null),
    }[event.key.toLowerCase()];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }

  /** A plain wheel is left to scroll the page. */
  wheel(event) {
    const unit = event.deltaMode ? 16 : 1;
    if (event.ctrlKey || event.metaKey)
      this.zoom(Math.exp(clamp(event.deltaY * unit, -40, 40) / 100), this.timeAt(event));
    else if (Math.abs(event.deltaX) > Math.abs(event.deltaY))
      this.pan(event.deltaX * unit * this.nsPerPixel());
    else return;
    event.preventDefault();
  }

  hover(event) {
    const [found, lane] = [this.sliceAt(event), this.laneAt(event)];
    const content = found
      ? describeSlice(lane.row.slice(found.at))
      : lane?.curve && describePoint(lane, this.timeAt(event));
    this.painter.canvas.style.cursor = found || lane?.group ? 'pointer' : '';
    if (content && !event.buttons) tip.show(event.clientX, event.clientY, content);
    else if (!this.band) tip.hide();
  }

  click(event) {
    const group = this.laneAt(event)?.group;
    if (group) {
      group.isFolded = !group.isFolded;
      return this.arrange();
    }
    this.select(this.sliceAt(event));
    this.openSelected();
    this.scroller.focus({ preventScroll: true });
  }

  /** Calls `onMove` until the pointer is let go, and then `onEnd`. */
  follow({ target, pointerId }, onMove, onEnd) {
    const held = new AbortController();
    target.setPointerCapture(pointerId);
    target.addEventListener('pointermove', onMove, { signal: held.signal });
    target.addEventListener('pointerup', onEnd, { signal: held.signal });
    target.addEventListener('lostpointercapture', () => held.abort(), { signal: held.signal });
  }

  drag(down) {
    if (down.button) return;
    const grabbed = this.timeAt(down);
    let [hasMoved, lastX] = [false, down.clientX];
    const move = (event) => {
      hasMoved ||= Math.abs(event.clientX - down.clientX) > SLACK;
      if (!hasMoved) return;
      if (down.shiftKey) {
        this.band = [grabbed, this.timeAt(event)].sort((a, b) => a - b);
        tip.show(event.clientX, event.clientY, duration(this.band[1] - this.band[0]));
      }
      this.pan(down.shiftKey ? 0 : (lastX - event.clientX) * this.nsPerPixel());
      lastX = event.clientX;
    };
    this.follow(down, move, (event) => {
      if (this.band) this.show(...this.band);
      else if (!hasMoved) this.click(event);
      this.band = null;
      tip.hide();
    });
  }

  /** A click moves the view there, and a drag chooses a stretch. */
  dragOverview(down) {
    const [start, end] = this.whole;
    const time = ({ offsetX }) =>
      start + (end - start) * clamp((offsetX - GUTTER) / (this.scroller.clientWidth - GUTTER), 0, 1);
    const [grabbed, isFar] = [time(down), (event) => Math.abs(event.clientX - down.clientX) > SLACK];
    this.follow(
      down,
      (event) => isFar(event) && this.show(Math.min(grabbed, time(event)), Math.max(grabbed, time(event))),
      (event) => isFar(event) || this.pan(grabbed - (this.from + this.to) / 2),
    );
  }
}
