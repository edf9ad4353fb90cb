// The table of kernels, and the panel that one opens in.

const KEPT_LETTERS = 16;
const MISSING_COUNTERS = {
  too_short: 'It is too short or rare to tell from its neighbours; --counters=exact measures it.',
  overlapped: 'It always ran beside other kernels; --counters=exact runs it alone.',
  not_measured: 'No sample covers it, or none of its launches was measured.',
};
const LIMITERS = {
  registers: 'registers',
  shared_memory: 'shared memory',
  blocks: 'block size',
  warps: 'block size',
};
const SHARE_FIGURES = {
  dram_percent_of_peak: ['Memory bandwidth', 'Of the peak'],
  tensor_percent: ['Tensor cores', 'Cycles in which they worked'],
  active_percent: ['Active', 'Issue slots of the whole device that were used'],
  stall_percent: ['Stalled', 'Cycles in which a core held warps and issued nothing'],
  idle_percent: ['Idle', 'Cycles in which a core held no warp'],
  issue_percent: ['Issue', 'As active, but of the cores that held warps'],
  occupancy_percent: ['Occupancy', 'Warp slots filled on those cores'],
};
const BYTE_FIGURES = { dram_read_bytes: 'Read, a call', dram_write_bytes: 'Written, a call' };

/** In a narrow place a name loses its middle, since its end tells it from its like. */
function kernelLink(kernel, attributes = {}) {
  const letters = [...kernel.name];
  const end = letters.splice(Math.max(letters.length - KEPT_LETTERS, KEPT_LETTERS));
  return h(
    'button.link.kernel',
    { title: kernel.demangled ?? kernel.name, ...attributes },
    swatch(kernel.colour),
    h('span.name', letters.join('')),
    h('span.end', end.join('')),
  );
}

const kernelColumn = words(
  'Kernel',
  (kernel) => kernel.name.toLowerCase(),
  (_, kernel) => kernelLink(kernel),
);
const verdictBadge = (kernel) =>
  kernel.verdict && h('span.badge', { 'data-kind': kernel.verdict.kind }, kernel.verdict_title);
const margin = ({ value, low, high }) => Math.max(high - value, value - low);

/** A figure that a sampled run has scaled up gets its margin. */
const withMargin = (key, format) => (value, kernel) =>
  value == null
    ? null
    : [format(value), kernel.sampled && h('small', ` ±${format(Math.round(margin(kernel.sampled[key])))}`)];
const [callsOf, totalOf] = [withMargin('calls', count), withMargin('total_ns', duration)];

function estimateGauge(estimate) {
  if (!estimate) return null;
  const doubt = Math.round(margin(estimate));
  const text = [`${estimate.value.toFixed(0)}%`, doubt > 0 && h('small', ` ±${doubt}`)];
  return gauge(text, estimate.value / 100, { low: estimate.low / 100, high: estimate.high / 100 });
}

const estimateColumn = (title, of, hint) =>
  figure(
    title,
    (it) => of(it)?.value,
    (_, it) => estimateGauge(of(it)),
    hint,
  );

/** Its bins are evenly spaced in logarithm, from the shortest call to the longest. */
function histogram(kernel) {
  const { bins, min_ns: min, max_ns: max } = kernel;
  if (!bins) return null;
  const most = Math.max(...bins);
  const edge = (at) => Math.max(min, 1) * (max / Math.max(min, 1)) ** (at / bins.length);
  const bar = (calls, at) =>
    calls ? `M${at + 0.08} 100h0.84v${-Math.max(6, (100 * calls) / most)}h-0.84z` : '';
  const describe = ({ clientX, currentTarget }) => {
    const { left, width: wide } = currentTarget.getBoundingClientRect();
    const at = clamp(Math.floor(((clientX - left) / wide) * slots - pad), 0, bins.length - 1);
    return `${counted(bins[at], 'call')} from ${durationsApart(edge(at), edge(at + 1)).join(' to ')}`;
  };
  const slots = min === max ? 15 : bins.length;
  const pad = (slots - bins.length) / 2;
  const label = `Durations from ${durationsApart(min, max).join(' to ')}`;
  return h(
    'svg.histogram',
    {
      viewBox: `${-pad} 0 ${slots} 100`,
      preserveAspectRatio: 'none',
      role: 'img',
      'aria-label': label,
      ...tip.of(describe),
    },
    h('path', { d: bins.map(bar).join(''), fill: kernel.colour }),
  );
}

function kernelSection(run) {
  const { kernels } = run;
  const some = (key) => kernels.some((kernel) => kernel[key]);
  const share = (value, kernel) => gauge(percent(value), value / kernels[0].share, { colour: kernel.colour });
  const searched = (kernel) =>
    [kernel.name, kernel.demangled, kernel.symbol, kernel.verdict_title, ...kernel.labels].join(' ');
  return (
    kernels.length > 0 &&
    card(
      null,
      null,
      table(
        'Kernels',
        [
          kernelColumn,
          figure('Calls', (it) => it.calls, callsOf),
          some('untimed') && figure('Untimed', (it) => it.untimed, count),
          some('replayed') &&
            figure('Replayed', (it) => it.replayed, count, 'Measured alone, with no duration'),
          some('calls') && [
            figure('Total', (it) => (it.calls ? it.total_ns : null), totalOf),
            minor(
              figure(
                'Share',
                (it) => (it.calls ? it.share : null),
                share,
                'Of the time that all kernels sum to',
              ),
            ),
            figure('Median', (it) => it.median_ns, duration),
            minor(figure('p99', (it) => it.p99_ns, duration)),
            minor(figure('Min', (it) => it.min_ns, duration)),
            picture('Durations', histogram, 'From the shortest call to the longest, on a logarithmic scale'),
            minor(figure('Max', (it) => it.max_ns, duration)),
          ],
          some('verdict')
            ? words(
                'Verdict',
                (it) => it.verdict_title,
                (_, it) => verdictBadge(it),
              )
            : some('occupancy') &&
              figure(
                'Occupancy',
                (it) => it.occupancy && it.occupancy.theoretical_percent / 100,
                percent,
                'Theoretical',
              ),
        ].flat(),
        kernels,
        { pageRows: 15, searched, onOpen: run.open },
      ),
    )
  );
}

function counterPanel(run, kernel) {
  const { counters, verdict } = kernel;
  if (!counters)
    return note(
      MISSING_COUNTERS[kernel.counters_missing] ?? [
        'Record the program with ',
        h('code', 'kernscope run --counters'),
        ' to see why it takes this long.',
      ],
    );
  const line = (title, value, hint) => h('div', { title: hint }, h('dt', title), h('dd', value));
  const within = (it, format) => [
    format(it.value),
    it.high > it.low && h('small', ` ${format(it.low)} to ${format(it.high)}`),
  ];
  const others = Object.keys(counters).filter((key) => !Object.hasOwn(SHARE_FIGURES, key));
  return [
    verdict
      ? h(
          'p',
          verdictBadge(kernel),
          ` ${verdict.evidence}.`,
          verdict.gain_ns > 0 &&
            ` Up to ${duration(verdict.gain_ns)} (${percent(verdict.headroom)}) could go.`,
        )
      : note('Its figures are too few or too uncertain for a verdict.'),
    h(
      'dl.figures',
      Object.entries(SHARE_FIGURES).map(
        ([key, [title, hint]]) => counters[key] && line(title, estimateGauge(counters[key]), hint),
      ),
      others.map((key) =>
        line(BYTE_FIGURES[key] ?? key, within(counters[key], BYTE_FIGURES[key] ? bytes : count)),
      ),
    ),
    note(intervalNote(run)),
  ];
}

const intervalNote = ({ report }) =>
  report.completeness.replayed
    ? 'Whiskers reach the least and greatest launch.'
    : 'Whiskers are 95% intervals.';

function launchPanel({ shape, occupancy, labels }) {
  const [grid, block] = shape?.grid_unit === 'threads' ? ['Global size', 'Local size'] : ['Grid', 'Block'];
  const limit = occupancy?.theoretical_percent < 99.5 ? `, by ${LIMITERS[occupancy.limiter]}` : '';
  const size = (amount) => amount && bytes(amount);
  return facts([
    [grid, shape ? extent(shape.grid) : 'Several shapes'],
    [block, shape?.block && extent(shape.block)],
    ['Registers', count(shape?.registers)],
    ['Static shared', size(shape?.static_shared_bytes)],
    ['Dynamic shared', size(shape?.dynamic_shared_bytes)],
    ['Local, a thread', size(shape?.local_bytes_per_thread)],
    ['Theoretical occupancy', occupancy && `${percent(occupancy.theoretical_percent / 100)}${limit}`],
    ['Kokkos labels', labels.join(', ')],
  ]);
}

/** Gives the function that opens a kernel beside the page. */
function kernelOpener(run) {
  const panel = h('aside', { hidden: '', tabindex: -1, 'aria-label': 'Kernel' });
  let opener = null;
  function close() {
    if (panel.hidden) return;
    panel.hidden = true;
    run.timeline?.mark();
    opener?.focus({ preventScroll: true });
  }
  addEventListener('keydown', (event) => event.key === 'Escape' && close());
  return (kernel, showsSource = false) => {
    const mark = () => run.timeline.mark((label) => label.kernel === kernel);
    const showLongest = () => {
      mark();
      run.timeline.showLongest();
    };
    const source = h('div', h('h3', 'Source'), sourcePanel(run, kernel));
    const [shortest, longest] = durationsApart(kernel.min_ns, kernel.max_ns);
    if (!panel.contains(document.activeElement)) opener = document.activeElement;
    fill(
      panel,
      h(
        'div.head',
        h('h2', swatch(kernel.colour), kernel.name),
        h('button', { onclick: close, 'aria-label': 'Close' }, '×'),
      ),
      facts([
        ['Calls', callsOf(kernel.calls, kernel)],
        ['Seen', count(kernel.sampled?.seen_calls)],
        ['Untimed', kernel.untimed && count(kernel.untimed)],
        ['Replayed', kernel.replayed && count(kernel.replayed)],
        ['Total', kernel.calls && totalOf(kernel.total_ns, kernel)],
        ['Share', kernel.calls && percent(kernel.share)],
        ['Median', duration(kernel.median_ns)],
        ['p99', duration(kernel.p99_ns)],
      ]),
      kernel.calls > 0 && [
        histogram(kernel),
        h(
          'div.ends',
          h('span', shortest),
          h('button.link', { onclick: showLongest }, 'Find a long call in the timeline'),
          h('span', longest),
        ),
      ],
      h('h3', 'Counters'),
      counterPanel(run, kernel),
      h('h3', 'Launch'),
      launchPanel(kernel),
      source,
      h('h3', 'Full name'),
      [kernel.demangled, kernel.symbol].map((name) => name && h('pre', name)),
    );
    document.body.append(panel);
    panel.hidden = false;
    panel.focus({ preventScroll: true });
    panel.scrollTop = showsSource ? source.offsetTop - 60 : 0;
    if (run.timeline) mark();
  };
}
