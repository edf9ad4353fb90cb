// The page of a run.

/** From the columns that kernels.rs wrote. */
function kernelRows(columns) {
  const [keys, all] = [Object.keys(columns), sum(columns.total_ns, Number)];
  const blank = Object.fromEntries(['colour', 'share', ...keys].map((key) => [key, null]));
  return columns.total_ns.map((total, at) => {
    const row = { ...blank, colour: colourAt(at), share: all ? total / all : null };
    for (const key of keys) row[key] = columns[key][at];
    return row;
  });
}

async function build({ timeline, kernels, ...data }) {
  const { report } = data;
  const run = { ...data, kernels: kernelRows(kernels), ranges: flatten(report.tree), packed: timeline };
  run.open = kernelOpener(run);
  run.tracks = await unpackTracks(run);
  run.timeline = run.tracks.groups.length ? new Timeline(run, run.tracks) : null;
  layOut(report.command.join(' ') || report.processes[0]?.program || 'A run', [
    ['Findings', summarySection(run)],
    ['Timeline', run.timeline?.element],
    ['Kernels', kernelSection(run)],
    ['Peaks', peakSection(run)],
    ['Hot lines', hotLineSection(run)],
    ['Ranges', rangeSection(run)],
    ['Ranks', rankSection(run)],
    ['Host and transfers', hostSection(run)],
  ]);
  run.timeline?.paint();
}
