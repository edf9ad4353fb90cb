// The page of benchmark results: each benchmark's cases, plotted over one of its axes.

const MOST_SERIES = 12;
const MOST_POINTS = 2000;
const MOST_TICKS = 10;
/** Four digits, since a benchmark can tell half a percent. */
const seconds = ifPresent((value) => {
  const [size, unit] = value < 999.95e-6 ? [1e-6, 'µs'] : value < 999.95e-3 ? [1e-3, 'ms'] : [1, 's'];
  return `${(value / size).toFixed(1 + (value / size < 99.995) + (value / size < 9.9995))} ${unit}`;
});
const METRICS = [
  { title: 'Median time', key: 'median', format: seconds, tick: (value) => duration(value * 1e9) },
  { title: 'Elements', key: 'elements_per_second', format: (value) => rate(value, '/s') },
  { title: 'Bandwidth', key: 'bytes_per_second', format: bandwidth },
  { title: 'Of peak bandwidth', key: 'share_of_peak_bandwidth', format: percent },
  { title: 'Operations', key: 'flops_per_second', format: (value) => rate(value, 'FLOP/s') },
  { title: 'Of peak operations', key: 'share_of_peak_flops', format: percent },
];

/** A rate's interval follows from the time's. */
function estimateOf({ summary }, { key }) {
  const [low, high] = summary.interval ?? [];
  const value = summary[key];
  return key === 'median'
    ? { value, low, high }
    : { value, low: (value * summary.median) / high, high: (value * summary.median) / low };
}

/** A row for each measurement, and for each case with none. `at` has its value on every dimension. */
function rowsOf(file) {
  return file.cases.flatMap((it) =>
    (it.measurements.length ? it.measurements : [{}]).map((measurement) => {
      const fixed = {
        benchmark: it.benchmark,
        device: `${it.device}`,
        timing: measurement.timing,
        cache: measurement.cache,
        file: file.name,
      };
      const at = new Map([
        ...it.axes.map((axis) => [`axis ${axis.name}`, axis]),
        ...Object.entries(fixed)
          .filter(([, text]) => text != null)
          .map(([name, text]) => [name, { name, text, key: text }]),
      ]);
      return {
        ...it,
        ...measurement,
        at,
        label: [it.benchmark, ...it.axes.map((axis) => `${axis.name}=${axis.text}`)].join(' '),
      };
    }),
  );
}

/** Those that vary among the rows, each with its values in order. */
function dimensionsOf(rows) {
  const all = new Map();
  for (const [id, value] of rows.flatMap((row) => [...row.at])) {
    if (!all.has(id)) all.set(id, new Map());
    all.get(id).set(value.key, value);
  }
  const dimensions = [...all].map(([id, found]) => {
    const values = [...found.values()];
    const isNumeric = values.every((value) => value.number != null);
    return {
      id,
      name: values[0].name,
      isNumeric,
      values: isNumeric ? values.sort((a, b) => a.number - b.number) : values,
    };
  });
  const varying = dimensions.filter((it) => it.values.length > 1);
  return varying.length ? varying : dimensions.slice(0, 1);
}

/** The scale is of the places of the dimension's values. */
function dimensionAxis({ name, values, isNumeric }) {
  const [first, last] = [values[0].number, values.at(-1).number];
  const inner =
    isNumeric && last > first && (first > 0 && last / first >= 8 ? logScale : linearScale)(first, last);
  const place = (at) => (inner ? 0.04 + 0.92 * inner.place(values[at].number) : (at + 0.5) / values.length);
  const ticks = [];
  values.forEach((_, at) => (!at || place(at) - place(ticks.at(-1)) >= 0.8 / MOST_TICKS) && ticks.push(at));
  const room = Math.floor(130 / ticks.length);
  return {
    title: name,
    place,
    ticks,
    format: (at) =>
      values[at].text.length > room ? `${values[at].text.slice(0, room - 1)}…` : values[at].text,
  };
}

function resultPlot(rows, dimensions, { across, metric, isLog, only }) {
  const others = dimensions.filter((it) => it !== across);
  const isChosen = (row) => others.every(({ id }) => !only.has(id) || row.at.get(id)?.key === only.get(id));
  const shown = rows.filter((row) => row.summary?.[metric.key] > 0 && row.at.has(across.id) && isChosen(row));
  if (!shown.length) return note('No such case was measured.');
  const free = others.filter(({ id }) => !only.has(id));
  const nameOf = (row) =>
    free
      .map(
        ({ id, name }) =>
          (id.startsWith('axis ') || id === 'device' ? `${name}=` : '') + (row.at.get(id)?.text ?? '–'),
      )
      .join(', ');
  const places = new Map(across.values.map((value, at) => [value.key, at]));
  const point = (row) => ({ row, at: places.get(row.at.get(across.id).key), ...estimateOf(row, metric) });
  const all = [...grouped(shown, nameOf)];
  const series = all
    .slice(0, MOST_SERIES)
    .map(([name, own]) => [name, own.map(point).sort((a, b) => a.at - b.at)]);
  const points = series.flatMap(([, own]) => own);
  const [bottom, top] = [
    least(points, (it) => it.low || it.value),
    greatest(points, (it) => it.high || it.value),
  ];
  const scale = isLog ? logScale(bottom / 1.15, top * 1.15) : linearScale(0, top * 1.06);
  const describe = ({ row, value, low, high }) => [
    h('b', row.label),
    facts([
      [metric.title, metric.format(value)],
      ['95% interval', low ? `${metric.format(low)} to ${metric.format(high)}` : 'Too few samples'],
      ['Cache', row.cache],
      ['Samples', count(row.samples)],
    ]),
    row.flags.map((flag) => note(flag.message)),
  ];
  const marks = (x, y) =>
    series.map(([, own], index) => {
      const shift = across.isNumeric
        ? 0
        : (index - (series.length - 1) / 2) * Math.min(14, 400 / across.values.length / series.length);
      const left = (it) => x(it.at) + shift;
      const trace = (list, key) => list.map((it) => `${left(it)} ${y(it[key] || it.value)}`).join('L');
      const dot = (it) =>
        h(
          'g.point',
          tip.of(() => describe(it)),
          it.low > 0 &&
            h('path.interval', {
              d: `M${left(it)} ${y(it.low)}V${y(it.high)}m-4 0h8M${left(it) - 4} ${y(it.low)}h8`,
            }),
          h(it.row.flags.length ? 'circle.flagged' : 'circle', { cx: left(it), cy: y(it.value), r: 3.5 }),
        );
      return h(
        'g.series',
        { color: colourAt(index) },
        across.isNumeric &&
          h('path.band', { d: `M${trace(own, 'low')}L${trace([...own].reverse(), 'high')}z` }),
        across.isNumeric && h('path.trend', { d: `M${trace(own, 'value')}` }),
        points.length <= MOST_POINTS && own.map(dot),
      );
    });
  return [
    plot(
      `${metric.title} by ${across.name}`,
      [1240, 340],
      dimensionAxis(across),
      { ...scale, title: metric.title, format: metric.tick ?? metric.format, margin: 96 },
      marks,
    ),
    h(
      'ul.legend',
      series.map(([name], index) => name && h('li', swatch(colourAt(index)), name)),
    ),
    note(
      "Whiskers and bands are the median's 95% interval. ",
      points.some((it) => it.row.flags.length) && 'A hollow point has a flag. ',
      all.length > MOST_SERIES &&
        `These are ${MOST_SERIES} of ${count(all.length)} series; choose values above to see the others.`,
    ),
  ];
}

function resultTable(title, rows, dimensions, metrics) {
  const remark = (row) =>
    row.failed != null
      ? `Failed: ${row.failed}`
      : row.skipped != null
        ? `Skipped: ${row.skipped}`
        : row.flags?.map((flag) => flag.message).join(' ');
  const column = ({ id, name, isNumeric }) =>
    words(
      name,
      (row) => row.at.get(id)?.[isNumeric ? 'number' : 'text'],
      (_, row) => row.at.get(id)?.text,
    );
  const [time, ...rates] = metrics.map(({ title, key, format }) =>
    figure(title, (row) => row.summary?.[key], format),
  );
  const doubt = ({ summary }) =>
    summary?.interval && (summary.interval[1] - summary.interval[0]) / 2 / summary.median;
  return table(
    title,
    [
      ...dimensions.map(column),
      figure('Samples', (row) => row.samples, count),
      time,
      figure('±', doubt, percent, "Half the median's 95% interval"),
      ...rates,
      words('Remark', remark, (text) => longName(text ?? '')),
    ],
    rows,
  );
}

function benchmarkCard([title, rows]) {
  const dimensions = dimensionsOf(rows);
  const metrics = METRICS.filter(({ key }) => rows.some((row) => row.summary?.[key] != null));
  const medians = rows.filter((row) => row.summary).map((row) => row.summary.median);
  const widest = dimensions.filter((it) => it.isNumeric).sort((a, b) => b.values.length - a.values.length)[0];
  const view = {
    across: widest ?? dimensions[0],
    metric: metrics[0],
    isLog: greatest(medians, Number) > 20 * least(medians, Number),
    only: new Map(),
  };
  const picture = h('div');
  function draw() {
    filters.forEach((control, at) => control && (control.hidden = dimensions[at] === view.across));
    return fill(picture, resultPlot(rows, dimensions, view));
  }
  const option = (label, options, chosen, apply) =>
    options.length > 1 &&
    choice(label, options, chosen, (at) => {
      apply(at);
      draw();
    });
  const filter = ({ id, name, values }) =>
    values.length <= MOST_POINTS &&
    option(name, ['All', ...values.map((value) => value.text)], 0, (at) =>
      at ? view.only.set(id, values[at - 1].key) : view.only.delete(id),
    );
  const filters = dimensions.map(filter);
  return card(
    title,
    null,
    metrics.length > 0 && [
      h(
        'div.tools',
        option(
          'Plot',
          metrics.map((it) => it.title),
          0,
          (at) => (view.metric = metrics[at]),
        ),
        option(
          'Over',
          dimensions.map((it) => it.name),
          dimensions.indexOf(view.across),
          (at) => (view.across = dimensions[at]),
        ),
        option('Scale', ['Linear', 'Logarithmic'], Number(view.isLog), (at) => (view.isLog = at > 0)),
        h('small'),
        filters,
      ),
      draw(),
    ],
    resultTable(title, rows, dimensions, metrics),
  );
}

function environmentCard({ name, environment, cases }) {
  const devices = new Set(
    cases.flatMap((it) => it.measurements.map(({ device }) => device && `${it.device}: ${device}`)),
  );
  return card(
    name,
    null,
    facts([
      ['Devices', [...devices].filter(Boolean).join(', ')],
      ['Host', environment.host],
      ['Processor', environment.cpu],
      ['System', environment.os],
      ['Saved', environment.unix_ns && new Date(environment.unix_ns / 1e6).toLocaleString()],
      ['Changed settings', environment.settings.join(', ')],
      ['Command', environment.command.join(' ')],
    ]),
  );
}

function build(files) {
  const rows = files.flatMap(rowsOf);
  const tally = (kind, title, found, noun) =>
    found.length > 0 && finding(kind, title, `${counted(found.length, noun)}, such as ${found[0].label}.`);
  // Benchmarks with no axes are set against each other.
  const benchmarks = [...grouped(rows, (row) => (row.axes.length ? row.benchmark : null))];
  layOut(files.map((file) => file.name).join(' and '), [
    [
      'Summary',
      [
        h(
          'div.findings',
          !rows.length && finding('insight', 'Empty', 'Nothing was measured.'),
          tally(
            'warning',
            'Failed',
            rows.filter((row) => row.failed != null),
            'case',
          ),
          tally(
            'warning',
            'Flagged',
            rows.filter((row) => row.flags?.length),
            'measurement',
          ),
          tally(
            'insight',
            'Skipped',
            rows.filter((row) => row.skipped != null),
            'case',
          ),
        ),
        files.map(environmentCard),
      ],
    ],
    [
      'Benchmarks',
      rows.length > 0 && benchmarks.map(([title, own]) => benchmarkCard([title ?? 'With no axes', own])),
    ],
  ]);
}
