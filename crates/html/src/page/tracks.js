// Unpacks the timeline that timeline.rs packed, and arranges it in groups of lanes.

const CALL_COLOURS = {
  launch: '#9db8dc',
  wait: '#ee8497',
  blocking_copy: '#e892d4',
  allocation: '#e3c84e',
  load: '#d0a382',
};
const NEUTRAL = '#9aa7b8';
/** Each lane's counters, with their names and colours. Shares overlap, and bytes are stacked. */
const COUNTER_LANES = [
  [
    'Memory',
    [
      ['read_bytes', 'Read', '#5b9bf5'],
      ['write_bytes', 'Written', '#f7a455'],
    ],
  ],
  [
    'Cores',
    [
      ['resident', 'Holding work', '#5fc9a055'],
      ['issuing', 'Issuing', '#35b083'],
    ],
  ],
  ['Tensor', [['tensor', 'Tensor cores', '#a688ef']]],
  ['Warps', [['warps', 'Warp slots filled', '#5cc6de']]],
];

/** Gives a function that reads the next so many LEB128 numbers. */
function columnReader(buffer) {
  const packed = new Uint8Array(buffer);
  let at = 0;
  return (length) => {
    const column = new Float64Array(length);
    for (let index = 0; index < length; index++) {
      let [value, unit] = [0, 1];
      for (; packed[at] >= 0x80; unit *= 0x80) value += (packed[at++] - 0x80) * unit;
      column[index] = value + packed[at++] * unit;
    }
    return column;
  };
}

/** Turns gaps into starts, and lengths into ends. */
function placeIntervals(start, end) {
  for (let at = 0; at < start.length; at++) {
    start[at] += at ? end[at - 1] : 0;
    end[at] += start[at];
  }
}

function runningTotals(length, valueAt) {
  const totals = new Float64Array(length + 1);
  for (let at = 0; at < length; at++) totals[at + 1] = totals[at] + valueAt(at);
  return totals;
}

/** The first place from `low` on at which `sorted` is at least `value`. It is quickest for a near one. */
function seek(sorted, value, low = 0) {
  let high = low;
  for (let step = 1; high < sorted.length && sorted[high] < value; step *= 2) {
    low = high + 1;
    high += step;
  }
  for (high = Math.min(high, sorted.length); low < high;) {
    const middle = (low + high) >>> 1;
    if (sorted[middle] < value) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** Slices in order. `busy` and `events` are running totals, so any stretch is summed at once. */
class Row {
  constructor(columns) {
    Object.assign(this, columns);
  }

  eventsOf(at) {
    return this.events[at + 1] - this.events[at];
  }

  /** The share of a slice in which something ran. */
  density(at) {
    const length = this.end[at] - this.start[at];
    return length ? (this.busy[at + 1] - this.busy[at]) / length : 1;
  }

  slice(at) {
    const [start, end, busy] = [this.start[at], this.end[at], this.busy[at + 1] - this.busy[at]];
    return {
      start,
      end,
      busy,
      events: this.eventsOf(at),
      bytes: this.bytes[at],
      label: this.labels[this.label[at]],
    };
  }

  /** The place of the slice that is nearest to a time, and how far it is; or null. */
  nearest(time) {
    const after = seek(this.end, time);
    const distance = (at) => Math.max(0, this.start[at] - time, time - this.end[at]);
    const near = [after, after - 1].filter((at) => at >= 0 && at < this.start.length);
    return near.map((at) => ({ at, distance: distance(at) })).sort((a, b) => a.distance - b.distance)[0];
  }

  /** With only the slices whose label passes. */
  filter(passes) {
    const kept = [];
    this.label.forEach((label, at) => passes(this.labels[label]) && kept.push(at));
    const [start, end, label, bytes] = [this.start, this.end, this.label, this.bytes].map((all) =>
      Float64Array.from(kept, (at) => all[at]),
    );
    const [busy, events] = [this.busy, this.events].map((all) =>
      runningTotals(kept.length, (at) => all[kept[at] + 1] - all[kept[at]]),
    );
    return new Row({ ...this, start, end, label, bytes, busy, events });
  }
}

function unpackLayer(run, layer, buffer) {
  const [read, length] = [columnReader(buffer), sum(layer.lengths, (it) => it)];
  const [start, end, idle, counts, label, bytes] = Array.from({ length: 6 }, () => read(length));
  const busy = runningTotals(length, (at) => end[at] - idle[at]);
  const events = runningTotals(length, (at) => counts[at]);
  const labels = layer.labels;
  for (const it of labels) {
    it.kernel = run.kernels[it.kernel];
    it.name ??= it.kernel.name;
    it.colour =
      it.kernel?.colour ??
      (layer === run.packed.ranges ? colourOf(it.name) : (CALL_COLOURS[it.class] ?? NEUTRAL));
  }
  const inks = Uint32Array.from(labels, (it) => inkOf(it.colour));
  let to = 0;
  const rows = layer.lengths.map((slices) => {
    const from = to;
    to += slices;
    const [own, totals] = [(all) => all.subarray(from, to), (all) => all.subarray(from, to + 1)];
    placeIntervals(own(start), own(end));
    return new Row({
      start: own(start),
      end: own(end),
      label: own(label),
      bytes: own(bytes),
      busy: totals(busy),
      events: totals(events),
      labels,
      inks,
    });
  });
  const tracks = layer.tracks.map((track) => ({
    ...track,
    rows: track.rows.map((at) => rows[at]).filter((row) => row.start.length),
  }));
  return {
    ...layer,
    tracks: tracks.sort((a, b) => a.process - b.process || a.id - b.id),
    isMerged: events[length] > length,
  };
}

/** The lanes of each sampled device. */
function unpackCurves(run, buffer) {
  const read = columnReader(buffer);
  return run.packed.curves.flatMap(({ device, counters, length }) => {
    const [start, end, samples] = [read(length), read(length), read(length)];
    const values = Object.fromEntries(counters.map((counter) => [counter, read(length)]));
    const sampling = run.report.devices.find((it) => it.index === device)?.sampling;
    start[0] += sampling?.clock_offset_ns ?? 0;
    placeIntervals(start, end);
    const lane = ([title, all]) => {
      const parts = all
        .filter(([key]) => values[key])
        .map(([key, name, colour]) => ({ values: values[key], name, colour }));
      const isBytes = title === 'Memory';
      const most = () =>
        start.reduce(
          (most, _, at) =>
            Math.max(
              most,
              sum(parts, (part) => part.values[at]),
            ),
          1,
        );
      const top = !isBytes ? 1000 : sampling?.peak_bytes_per_second / 1e6 || most();
      const format = isBytes ? (value) => bandwidth(value * 1e6) : (value) => percent(value / 1000);
      const remark = isBytes ? format(top) : '100%';
      return {
        title,
        remark,
        device,
        curve: { start, end, samples, parts, top, format, isStacked: isBytes },
      };
    };
    return COUNTER_LANES.map(lane).filter(({ curve }) => length && curve.parts.length);
  });
}

const processTitle = ({ rank, program, pid }) =>
  rank == null ? `${program || 'Process'} (pid ${pid})` : `Rank ${rank}`;

/** Each device with its counters and streams, and after it the threads of its processes. */
async function unpackTracks(run) {
  const [points, ...buffers] = await Promise.all(['points', 'streams', 'ranges', 'calls'].map(unpack));
  const layers = ['streams', 'ranges', 'calls'].map((name, at) =>
    unpackLayer(run, run.packed[name], buffers[at]),
  );
  const [streams, ranges, calls] = layers;
  const { devices, processes } = run.report;
  const lanesOf = (track, title, remark) =>
    track.rows.map((row, at) => (at ? { row, of: title } : { row, of: title, title, remark }));
  const threads = grouped(
    [
      ...ranges.tracks.map((track) => ({ ...track, kind: 'Ranges' })),
      ...calls.tracks.map((track) => ({ ...track, kind: 'Calls' })),
    ].sort((a, b) => a.id - b.id),
    (track) => track.process,
  );
  const takeThreads = (process) => {
    const lanes = (threads.get(process) ?? []).flatMap((it) =>
      lanesOf(it, it.name ?? it.kind, `thread ${it.id}`),
    );
    threads.delete(process);
    return { title: processTitle(processes[process]), lanes };
  };
  const curves = grouped(unpackCurves(run, points), (lane) => lane.device);
  const ofDevice = grouped(streams.tracks, (track) => track.device);
  const groups = devices.flatMap((device) => {
    const own = ofDevice.get(device.index) ?? [];
    const users = [...new Set(own.map((track) => track.process))];
    const lanes = own.flatMap((it) =>
      lanesOf(it, `Stream ${it.id}`, users.length > 1 && `pid ${processes[it.process].pid}`),
    );
    return [
      { title: deviceTitle(run, device), lanes: [...(curves.get(device.index) ?? []), ...lanes] },
      ...users.map(takeThreads),
    ];
  });
  const all = [...groups, ...[...threads.keys()].map(takeThreads)];
  return { groups: all.filter((group) => group.lanes.length), streams, layers };
}
