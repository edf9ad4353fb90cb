// The page of a run.

async function build({ timeline, histograms, demangled, verdicts, ...data }) {
  const { report } = data;
  report.kernels.forEach((kernel, at) => {
    kernel.colour = colourAt(at);
    kernel.bins = histograms[at];
    kernel.demangled = demangled[at];
    kernel.verdictTitle = verdicts[at];
  });
  const run = { ...data, kernels: report.kernels, ranges: flatten(report.tree), packed: timeline };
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
