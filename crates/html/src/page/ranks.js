// How evenly a job's ranks share its work.

const memberTitle = ({ rank, pid }) => (rank == null ? `pid ${pid}` : `rank ${rank}`);

/** Each rank with all its processes, or process that has no rank, that used a device. */
function members({ report, tracks }) {
  const processOf = (track) => report.processes[track.process];
  const byMember = grouped(tracks.streams.tracks, (track) => processOf(track).rank ?? processOf(track));
  return [...byMember.values()].map((own) => {
    const rows = own.flatMap((track) => track.rows);
    const total = (key) => sum(rows, (row) => row[key].at(-1) - row[key][0]);
    return {
      ...processOf(own[0]),
      busy: total('busy'),
      events: total('events'),
      end: greatest(rows, (row) => row.end.at(-1)),
    };
  });
}

function memberTable(all) {
  const [mean, most] = [sum(all, (it) => it.busy) / all.length, greatest(all, (it) => it.busy)];
  const signed = (share) =>
    Number.isFinite(share) ? `${share < 0 ? '−' : '+'}${(100 * Math.abs(share)).toFixed(1)}%` : null;
  all.sort((a, b) => b.busy - a.busy);
  return card(
    'Device time',
    `${memberTitle(all[0])} has the most of what the timeline holds`,
    table(
      'Ranks',
      [
        words(
          'Rank',
          (it) => it.rank ?? it.pid,
          (_, it) => memberTitle(it),
        ),
        words('Host', (it) => it.host, longName),
        figure('Work', (it) => it.events, count, 'Kernels and transfers'),
        figure(
          'Summed',
          (it) => it.busy,
          (busy) => gauge(duration(busy), busy / most),
        ),
        figure('From the mean', (it) => it.busy / mean - 1, signed),
        figure(
          'Ends',
          (it) => it.end,
          (end) => moment(end),
        ),
      ],
      all,
      { pageRows: 8 },
    ),
  );
}

/** A line for each device, the stronger the busier. */
function activityMap(run) {
  const { devices } = run.report;
  const lines = devices.map((device) => run.packed.activity[device.index]);
  const image = new ImageData(lines[0].length, lines.length);
  new Uint32Array(image.data.buffer).set(
    lines.flat().map((busy) => inkOf('#4c8df0') | ((2.55 * busy) << 24)),
  );
  const pointed = ({ offsetX, offsetY, target }) => {
    const line = clamp(Math.floor((offsetY / target.clientHeight) * image.height), 0, image.height - 1);
    const bin = clamp(Math.floor((offsetX / target.clientWidth) * image.width), 0, image.width - 1);
    return {
      device: devices[line],
      busy: lines[line][bin],
      time: run.packed.span_ns[0] + bin * run.packed.bin_ns,
    };
  };
  const describe = ({ device, busy, time }) => [
    h('b', deviceTitle(run, device)),
    `${busy}% busy at ${moment(time, run.packed.bin_ns)}`,
  ];
  const canvas = h('canvas.activity', {
    width: image.width,
    height: image.height,
    style: `height:${Math.min(290, 36 * image.height)}px`,
    role: 'img',
    'aria-label': 'When each device was busy',
    ...tip.of((event) => describe(pointed(event))),
  });
  canvas.getContext('2d').putImageData(image, 0, 0);
  return card(
    'Busy over time',
    `devices ${devices[0].index} to ${devices.at(-1).index}, from the top`,
    canvas,
    h(
      'div.ends',
      run.packed.span_ns.map((time) => h('span', moment(time))),
    ),
  );
}

function spreadTable({ report, ranges }) {
  const spread = (node) => {
    const kind = node.device_ns > node.host_ns ? 'device' : 'host';
    const own = node.ranks[kind];
    return { ...own, node, kind, lag: own.max_ns - own.mean_ns };
  };
  const rows = ranges
    .filter((node) => node.class !== 'mark')
    .map(spread)
    .sort((a, b) => b.lag - a.lag);
  const most = greatest(rows, (it) => it.max_ns);
  return card(
    'Ranges',
    'by how far the slowest rank is behind the mean',
    table(
      'Imbalance',
      [
        words(
          'Range',
          (it) => it.node.path,
          (path) => longName(path),
        ),
        figure(
          'Ranks',
          (it) => it.node.ranks.count,
          (ranks) => `${ranks} of ${report.tree_ranks}`,
          'Those that have the range',
        ),
        words('Time', (it) => it.kind),
        figure('Min', (it) => it.min_ns, duration),
        figure(
          'Mean',
          (it) => it.mean_ns,
          (mean, it) => gauge(duration(mean), mean / most, { low: it.min_ns / most, high: it.max_ns / most }),
        ),
        figure('Max', (it) => it.max_ns, duration),
        figure('Behind', (it) => it.lag, duration),
        words(
          'Slowest',
          (it) => it.slowest.rank ?? it.slowest.pid,
          (_, it) => memberTitle(it.slowest),
        ),
      ],
      rows,
    ),
  );
}

function rankSection(run) {
  const all = members(run);
  const pair = [all.length > 1 && memberTable(all), run.report.devices.length > 1 && activityMap(run)];
  const spreads = run.report.tree_ranks > 1 && run.ranges.length > 0 && spreadTable(run);
  return (spreads || pair.some(Boolean)) && [h('div.pair', pair), spreads];
}
