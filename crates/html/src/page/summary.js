// What comes first: findings, notices and devices. And the small tables that come last.

const FINDING_TITLES = {
  launch_bound: 'Launch-bound',
  sync_bound: 'Bound by waits',
  transfer_bound: 'Transfer-bound',
  host_bound: 'Idle device',
  kernel_bound: 'Kernel-bound',
};
const MOST_DEVICE_CARDS = 2;

function deviceTitle({ report }, device) {
  const hasOtherHosts = report.devices[0].host !== report.devices.at(-1).host;
  return `Device ${device.index}: ${device.name}${hasOtherHosts ? ` on ${device.host}` : ''}`;
}

function summarySection(run) {
  const { findings, notices, devices, completeness, exit, window: part } = run.report;
  const told = (it) => [devices.length > 1 && `Device ${it.device}: `, it.message];
  const ofKind = ([kind, [largest, ...others]]) =>
    finding(
      'insight',
      FINDING_TITLES[kind],
      told(largest),
      others.length > 0 &&
        h(
          'details',
          h('summary', `And ${counted(others.length, 'more device')}`),
          h(
            'div',
            others.map((it) => h('p', told(it))),
          ),
        ),
    );
  const counts = ['timed', 'untimed', 'dropped', 'unfinished', 'replayed']
    .filter((key) => key === 'timed' || completeness[key])
    .map((key) => `${count(completeness[key])} ${key}`);
  const tally = `Kernels and transfers: ${counts.join(', ')}, in ${counted(run.report.processes.length, 'process')}.`;
  const ending = exit?.signal
    ? `was ended by signal ${exit.signal}`
    : exit?.code && `exited with status ${exit.code}`;
  const limits = [
    part.from_ns != null && `from ${moment(part.from_ns, 1e3)}`,
    part.to_ns != null && `until ${moment(part.to_ns, 1e3)}`,
    run.device != null && `on device ${run.device}`,
    run.pid != null && `of process ${run.pid}`,
  ].filter(Boolean);
  return [
    h(
      'div.findings',
      !completeness.complete && finding('warning', 'Incomplete', tally),
      ending && finding('warning', 'Failed', `The program ${ending}.`),
      notices.map((notice) => finding('warning', 'Notice', notice.message)),
      !devices.length &&
        !run.kernels.length &&
        finding('insight', 'No device work', 'There is no kernel or transfer to show.'),
      [...grouped(findings, (it) => it.kind)].map(ofKind),
      kernelFindings(run),
    ),
    devices.length > MOST_DEVICE_CARDS ? deviceTable(run) : devices.map((device) => deviceCard(run, device)),
    note(
      completeness.complete && `Complete. ${tally} `,
      limits.length > 0 && `This page has only the work ${limits.join(' ')}.`,
    ),
  ];
}

/** Where to look first. */
function kernelFindings(run) {
  const [best] = byGain(run.kernels);
  const [top] = run.kernels;
  const hot = run.report.hotspots?.lines[0];
  const hotKernel = hot && run.kernels.find((kernel) => kernel.symbol === hot.symbol);
  const link = (kernel) => kernelLink(kernel, { onclick: () => run.open(kernel) });
  return [
    best?.verdict?.gain_ns > 0
      ? finding(
          'insight',
          'Most to win',
          link(best),
          ` is ${best.verdict_title}: ${best.verdict.evidence}. `,
          `Up to ${duration(best.verdict.gain_ns)} of its ${duration(best.total_ns)} could go.`,
        )
      : top?.calls > 0 &&
        finding(
          'insight',
          'Top kernel',
          link(top),
          ` takes ${percent(top.share) ?? 'none'} of the kernels' time, in ${counted(top.calls, 'call')}.`,
        ),
    hotKernel &&
      finding(
        'insight',
        'Hottest line',
        link(hotKernel),
        ` has ${percent(hot.share)} of all samples at ${placeOf(hot)} (${mainReasons(hot.stalls)}).`,
      ),
  ];
}

function deviceTime(device) {
  const { idle, kernel_busy_ns: kernels } = device;
  return [
    ['Kernels', kernels, 'var(--accent)', 'With any kernel running'],
    ['Transfers alone', device.busy_ns - kernels, '#5fc9a0', 'With only transfers running'],
    [
      'Waiting for a launch',
      idle.launching_ns,
      '#f7a455',
      'Short gaps in which the next launch had yet to come',
    ],
    [
      'After a host wait',
      idle.after_wait_ns,
      '#ee8497',
      'Short gaps after the host had waited for the device',
    ],
    ['Between queued work', idle.queued_ns, '#b197f0', "Dependencies, and the device's own latency"],
    ['Nothing submitted', idle.host_ns, 'var(--idle)', 'Gaps of a millisecond or more'],
  ].map(([title, size, colour, hint]) => ({ title, size, colour, hint, text: duration(size) }));
}

function deviceCard(run, device) {
  const tiles = facts([
    ['Busy', percent(device.busy_ns / device.span_ns)],
    ['Span', duration(device.span_ns)],
    ['Kernels', count(device.kernels)],
    ['Kernel time, summed', device.kernels && duration(device.kernel_total_ns)],
    ['Transfers', count(device.transfers)],
    ['Peak memory', bytes(device.peak_memory_bytes)],
    ['Peak managed', bytes(device.peak_managed_bytes)],
    ['Exposed collectives', duration(device.collectives?.exposed_ns)],
  ]);
  tiles.classList.add('tiles');
  return card(deviceTitle(run, device), null, tiles, stack(deviceTime(device)));
}

function deviceTable(run) {
  const { devices } = run.report;
  const parts = (device) =>
    h(
      'div.brief',
      tip.of(() => stack(deviceTime(device))),
      stack(deviceTime(device)),
    );
  return card(
    null,
    null,
    table(
      'Devices',
      [
        words(
          'Device',
          (it) => it.index,
          (_, it) => longName(deviceTitle(run, it)),
        ),
        figure('Busy', (it) => it.busy_ns / it.span_ns, percent),
        picture('Its span, by cause', parts),
        figure('Span', (it) => it.span_ns, duration),
        figure('Kernels', (it) => it.kernels, count),
        figure('Kernel time', (it) => it.kernel_total_ns, duration),
        figure('Peak memory', (it) => it.peak_memory_bytes, bytes),
        devices.some((it) => it.collectives) &&
          figure('Exposed collectives', (it) => it.collectives?.exposed_ns, duration),
      ],
      devices,
      { pageRows: 8 },
    ),
  );
}

function hostSection(run) {
  const { gaps, host_calls: calls, transfers, memory_spaces: spaces, devices } = run.report;
  const showGap = (gap) => run.timeline.reveal(gap.start_ns, gap.start_ns + gap.duration_ns);
  const cards = [
    gaps.length &&
      card(
        'Longest idle gaps',
        'a click shows one in the timeline',
        table(
          'Idle gaps',
          [
            words(
              'At',
              (it) => it.start_ns,
              (at) => h('button.link', moment(at, 1e3)),
            ),
            devices.length > 1 && figure('Device', (it) => it.device, String),
            figure('Idle', (it) => it.duration_ns, duration),
            words('Cause', (it) => it.cause, longName),
            words('Next', (it) => it.after, longName),
          ],
          gaps.map((gap, at) => ({ ...gap, cause: run.causes[at] })),
          { pageRows: 6, onOpen: showGap },
        ),
      ),
    calls.length &&
      card(
        'Host calls',
        'summed over threads',
        table(
          'Host calls',
          [
            words('Name', (it) => it.name, longName),
            words('Kind', (it) => it.class.replace('_', ' ')),
            figure('Calls', (it) => it.calls, count),
            figure('Total', (it) => it.total_ns, duration),
            figure('Max', (it) => it.max_ns, duration),
          ],
          calls,
          { pageRows: 6 },
        ),
      ),
    transfers.length &&
      card(
        'Transfers',
        null,
        table(
          'Transfers',
          [
            words('Kind', (it) => it.name),
            figure('Calls', (it) => it.calls, count),
            figure('Size', (it) => (it.calls ? it.bytes : null), bytes),
            figure('Total', (it) => (it.calls ? it.total_ns : null), duration),
            figure('Bandwidth', (it) => it.bytes_per_second, bandwidth),
          ],
          transfers.map((row, at) => ({ ...row, name: run.transfers[at] })),
        ),
      ),
    spaces.length &&
      card(
        'Kokkos memory',
        'in the process whose peak was highest',
        table(
          'Memory spaces',
          [
            words('Space', (it) => it.name, longName),
            figure('Peak', (it) => it.peak_bytes, bytes),
            words(
              'Largest views',
              (it) => it.largest_views.map((view) => `${view.name} ${bytes(view.bytes)}`).join(', '),
              longName,
            ),
          ],
          spaces,
        ),
      ),
  ];
  return cards.some(Boolean) && h('div.pair', cards);
}
