// Source lines and instructions, with their samples and stall reasons.

/** A reason with less of a line's samples is not named. */
const LEAST_REASON = 0.15;

const samplesOf = (stalls) => sum(Object.values(stalls), (samples) => samples);
const hex = (offset) => `0x${offset.toString(16).padStart(4, '0')}`;
const placeOf = ({ file, line, offset }) =>
  file == null ? `+${hex(offset)}` : `${file.split('/').at(-1)}:${line}`;

/** Each reason with its share, the commonest first. */
function rankedReasons(stalls) {
  const all = samplesOf(stalls);
  return Object.entries(stalls)
    .map(([reason, samples]) => [reason, samples / all])
    .sort((a, b) => b[1] - a[1]);
}

function mainReasons(stalls) {
  const main = rankedReasons(stalls)
    .slice(0, 2)
    .filter(([, share], rank) => !rank || share >= LEAST_REASON);
  return main.map(([reason, share]) => `${reason} ${(100 * share).toFixed(0)}%`).join(', ');
}

function stallStack(run, stalls) {
  const part = ([title, size], rank) => ({
    title,
    size,
    colour: colourAt(rank),
    text: percent(size),
    hint: run.explanations[title],
  });
  return stack(
    rankedReasons(stalls)
      .filter(([, share]) => share >= 0.01)
      .map(part),
  );
}

/** One line of a listing. `stalls` is absent if it has no samples. */
function codeLine(run, source, place, text, stalls) {
  const share = stalls && samplesOf(stalls) / source.samples;
  const describe = () => [h('b', counted(samplesOf(stalls), 'sample')), stallStack(run, stalls)];
  return h(
    'div.line',
    stalls && { style: `--share:${Math.sqrt(share)}`, ...tip.of(describe) },
    h('span.share', percent(share)),
    h('span.place', place),
    h('code', text, share >= 0.02 && h('em', mainReasons(stalls))),
  );
}

function fileListing(run, source, path, lines) {
  const texts = source.files[path];
  const sampled = new Map(lines.map((line) => [line.line, line]));
  const below = grouped(
    source.instructions.filter((it) => it.line?.file === path),
    (it) => it.line.line,
  );
  const numbers = [...new Set([...Object.keys(texts).map(Number), ...sampled.keys()])].sort((a, b) => a - b);
  const chain = ({ calls, samples }) =>
    note(`Inlined at ${calls.map(placeOf).join(' < ')} (${percent(samples / source.samples)})`);
  const shown = (number, at) => {
    const line = sampled.get(number);
    const code = codeLine(run, source, String(number), texts[number], line?.stalls);
    const more = line && [
      ...line.inlined.map(chain),
      ...instructionLines(run, source, below.get(number) ?? []),
    ];
    return [
      at > 0 && numbers[at - 1] + 1 < number && codeLine(run, source, '⋮'),
      more?.length ? h('details', h('summary', code), more) : code,
    ];
  };
  return h('div.listing', h('div.path', path), numbers.map(shown));
}

const instructionLines = (run, source, instructions) =>
  instructions.map((it) => codeLine(run, source, hex(it.offset), it.text, it.stalls));

function sourcePanel(run, kernel) {
  const source = run.sources.find((it) => it.symbol === kernel.symbol);
  if (!source) {
    return note(
      run.report.hotspots
        ? [
            'It has no samples, or too few for this page; ',
            h('code', 'kernscope source'),
            ' has every kernel.',
          ]
        : ['Record the program with ', h('code', 'kernscope run --hotspots'), ' to see its hot lines.'],
    );
  }
  const explained = rankedReasons(source.stalls).filter(
    ([reason, share]) => share >= 0.05 && run.explanations[reason],
  );
  const hot = source.instructions.filter((it) => samplesOf(it.stalls) >= 0.005 * source.samples);
  const files = [...grouped(source.lines, (line) => line.file)];
  return [
    stallStack(run, source.stalls),
    files.map(([path, lines]) => fileListing(run, source, path, lines)),
    !files.length &&
      h(
        'div.listing',
        h('div.path', 'Its hottest instructions'),
        instructionLines(run, source, hot.length ? hot : source.instructions),
      ),
    note(
      `Shares are of its ${counted(source.samples, 'sample')}. `,
      files.length > 0 && 'A click on a sampled line shows its instructions. ',
      source.unlisted_lines > 0 && `${counted(source.unlisted_lines, 'cooler line')} are left out. `,
      [...source.caveats, source.disassembly_missing].filter(Boolean).join(' '),
    ),
    explained.map(([reason]) => note(h('code', reason), ` ${run.explanations[reason]}`)),
  ];
}

function hotLineSection(run) {
  if (!run.sources.length) return null;
  const all = run.report.hotspots.samples.kept;
  const bySymbol = new Map(run.kernels.map((kernel) => [kernel.symbol, kernel]));
  const places = run.sources
    .flatMap((source) => {
      // A device function, or a kernel of the other run alone, has samples and no calls.
      const kernel = bySymbol.get(source.symbol) ?? {
        name: source.name,
        symbol: source.symbol,
        colour: NEUTRAL,
        calls: 0,
        labels: [],
      };
      const lines = source.lines.map((line) => ({ ...line, text: source.files[line.file][line.line] }));
      return (lines.length ? lines : source.instructions).map((it) => ({
        ...it,
        kernel,
        share: samplesOf(it.stalls) / all,
      }));
    })
    .sort((a, b) => b.share - a.share);
  return card(
    null,
    null,
    table(
      'Hot lines',
      [
        figure(
          'Share',
          (it) => it.share,
          (share, it) => gauge(percent(share), share / places[0].share, { colour: it.kernel.colour }),
          'Of all samples',
        ),
        words(
          'Kernel',
          (it) => it.kernel.name,
          (_, it) => kernelLink(it.kernel),
        ),
        words('At', placeOf),
        words(
          'Code',
          (it) => it.text?.trim(),
          ifPresent((text) => h('code', longName(text))),
        ),
        minor(words('Stalls', (it) => mainReasons(it.stalls))),
      ],
      places,
      { onOpen: (it) => run.open(it.kernel, true) },
    ),
  );
}
