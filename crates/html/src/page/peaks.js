// Each kernel's bandwidth and compute, against the device's peaks.

const MOST_PLOTTED = 300;
/** From this percentage on, a verdict calls a unit the limit. */
const BOUND_PERCENT = 60;

const memoryOf = (kernel) => kernel.counters?.dram_percent_of_peak;

/** The busier of the issue slots and the tensor cores. */
function computeOf({ counters }) {
  const { active_percent: active, tensor_percent: tensor } = counters ?? {};
  return tensor?.value > active?.value ? tensor : active;
}

const byGain = (kernels) =>
  kernels.filter((it) => it.counters).sort((a, b) => (b.verdict?.gain_ns ?? -1) - (a.verdict?.gain_ns ?? -1));

function peakPlot(run, kernels) {
  const peaks = new Set(run.report.devices.map((device) => device.sampling?.peak_bytes_per_second));
  const peak = (peaks.size === 1 && bandwidth([...peaks][0])) || 'the peak';
  const axis = (title) => ({ ...linearScale(0, 100), title, format: (tick) => `${tick}%` });
  const longest = kernels[0].total_ns;
  const describe = (kernel) => [
    h('b', swatch(kernel.colour), kernel.name),
    facts([
      ['Memory', estimateGauge(memoryOf(kernel))],
      ['Compute', estimateGauge(computeOf(kernel))],
      ['Total', kernel.calls && duration(kernel.total_ns)],
      ['Verdict', kernel.verdict_title],
    ]),
  ];
  const marks = (x, y) => {
    const zone = (corners, [across, up], anchor, title) => [
      corners && h('path.zone', { d: `M${corners.map(([a, b]) => `${x(a)} ${y(b)}`).join('L')}z` }),
      h('text.region', { x: x(across), y: y(up), 'text-anchor': anchor }, title),
    ];
    const point = (kernel) => {
      const [memory, compute] = [memoryOf(kernel), computeOf(kernel)];
      const [cx, cy] = [x(Math.min(memory.value, 100)), y(Math.min(compute.value, 100))];
      return h(
        'g.point',
        { color: kernel.colour, onclick: () => run.open(kernel), ...tip.of(() => describe(kernel)) },
        h('path', {
          d: `M${x(memory.low)} ${cy}H${x(Math.min(memory.high, 100))}M${cx} ${y(compute.low)}V${y(Math.min(compute.high, 100))}`,
        }),
        h('circle', { cx, cy, r: longest ? 3 + 15 * Math.sqrt(kernel.total_ns / longest) : 7 }),
      );
    };
    const bound = BOUND_PERCENT;
    return [
      zone(
        [
          [bound, 0],
          [100, 0],
          [100, 100],
          [bound, bound],
        ],
        [98, 54],
        'end',
        'memory-bound',
      ),
      zone(
        [
          [0, bound],
          [bound, bound],
          [100, 100],
          [0, 100],
        ],
        [2, 94],
        'start',
        'compute-bound',
      ),
      zone(null, [2, 54], 'start', 'underused'),
      kernels.map(point),
    ];
  };
  return plot(
    'Kernels by bandwidth and compute',
    [520, 420],
    axis(`Memory bandwidth, of ${peak}`),
    axis('Compute: issue slots or tensor cores, of the peak'),
    marks,
  );
}

function peakSection(run) {
  const measured = byGain(run.kernels);
  const placed = run.kernels.filter((kernel) => memoryOf(kernel) && computeOf(kernel)).slice(0, MOST_PLOTTED);
  if (!placed.length) return null;
  const left = run.kernels.length - placed.length;
  const leftShare = percent(Math.max(0, 1 - sum(placed, (kernel) => kernel.share)));
  return h(
    'div.pair.uneven',
    card(
      'Against the peaks',
      'area is total time',
      peakPlot(run, placed),
      note(
        intervalNote(run),
        left > 0 && ` Not shown: ${counted(left, 'kernel')}, with ${leftShare} of the time.`,
      ),
    ),
    card(
      'Time to win',
      'if the busiest unit ran at 90% of its peak',
      table(
        'Verdicts',
        [
          kernelColumn,
          figure('Gain', (it) => it.verdict?.gain_ns, duration),
          estimateColumn('Memory', memoryOf),
          estimateColumn('Compute', computeOf, 'The busier of the issue slots and the tensor cores'),
          words(
            'Verdict',
            (it) => it.verdict_title,
            (_, it) => verdictBadge(it),
          ),
        ],
        measured,
        { pageRows: 12, onOpen: run.open },
      ),
    ),
  );
}
