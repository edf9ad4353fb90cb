// The tree of ranges, as a flame view and as a table.

const FLAME_ROW = 22;
/** A narrower range shows once the view is zoomed. */
const NARROWEST_SHARE = 0.002;
/** If the ranges hold less of the device's time, the host's is shown first. */
const TELLING_SHARE = 0.05;
const FLAME_MEASURES = [
  ['Device time', (node) => node.device_ns + node.transfer_ns],
  ['Host time', (node) => node.host_ns],
];

/** Every node, with its parent and its path. */
function flatten(nodes, parent = null, all = []) {
  for (const node of nodes) {
    all.push(Object.assign(node, { parent, path: parent ? `${parent.path} › ${node.name}` : node.name }));
    flatten(node.children, node, all);
  }
  return all;
}

const positive = (ns) => ns || null;

const describeRange = (node) => [
  h('b', node.name),
  facts([
    ['Calls', node.calls && node.class !== 'thread' && count(node.calls)],
    [node.class === 'launch' ? 'Host, to launch' : 'Host', duration(positive(node.host_ns))],
    ['Host, self', duration(positive(node.self_host_ns))],
    ['Kernels', duration(positive(node.device_ns))],
    ['Kernels, self', duration(positive(node.self_device_ns))],
    ['Inferred from another thread', duration(positive(node.inferred_ns))],
    ['Transfers', duration(positive(node.transfer_ns))],
    ['Size', bytes(node.bytes)],
  ]),
];

function flameView(roots) {
  const total = (key) => sum(roots, (node) => node[key]);
  const whole = {
    name: 'All',
    children: roots,
    host_ns: total('host_ns'),
    device_ns: total('device_ns'),
    transfer_ns: total('transfer_ns'),
  };
  const inRanges = roots.filter((node) => node.class !== 'thread' || node.children.length);
  const onDevice = FLAME_MEASURES[0][1];
  let [measure, zoomed] = [sum(inRanges, onDevice) > TELLING_SHARE * onDevice(whole) ? 0 : 1, whole];
  const view = h('div.flame', {
    role: 'group',
    'aria-label': 'Flame view. Arrows move, and Enter zooms.',
    onkeydown: move,
  });
  const parentOf = (node) => (node === whole ? null : (node.parent ?? whole));
  let boxes = [];

  function draw() {
    const size = FLAME_MEASURES[measure][1];
    boxes = [];
    function place(node, depth, left, share) {
      boxes.push({ node, depth, left, share });
      const room = Math.max(size(node), sum(node.children, size));
      for (const child of [...node.children].sort((a, b) => size(b) - size(a))) {
        const part = (share * size(child)) / room;
        if (!(part >= NARROWEST_SHARE)) break;
        place(child, depth + 1, left, part);
        left += part;
      }
    }
    const above = [];
    for (let node = parentOf(zoomed); node; node = parentOf(node)) above.unshift(node);
    above.forEach((node, depth) => boxes.push({ node, depth, left: 0, share: 1, isAbove: true }));
    place(zoomed, above.length, 0, 1);
    for (const box of boxes) {
      const { node, depth, left, share } = box;
      const colour = node === whole || node.class === 'thread' ? NEUTRAL : colourOf(node.name);
      box.button = h(
        box.isAbove ? 'button.above' : 'button',
        {
          style: `left:${width(left)};width:${width(share)};top:${depth * FLAME_ROW}px;background:${colour}`,
          tabindex: node === zoomed ? 0 : -1,
          onclick: () => zoom(node),
          ...tip.of(() => describeRange(node)),
        },
        h('span', node.name, ' ', h('small', duration(size(node)))),
      );
    }
    view.style.height = `${(greatest(boxes, (box) => box.depth) + 1) * FLAME_ROW}px`;
    fill(
      view,
      boxes.map((box) => box.button),
    );
  }

  function zoom(node) {
    zoomed = node;
    draw();
    tip.hide();
    boxes.find((box) => box.node === node).button.focus();
  }

  function move(event) {
    const at = boxes.findIndex((box) => box.button === event.target);
    const { node, depth } = boxes[at];
    const other = {
      ArrowUp: () => boxes.find((box) => box.node === parentOf(node)),
      ArrowDown: () => boxes.find((box) => parentOf(box.node) === node),
      ArrowLeft: () => boxes.findLast((box, index) => index < at && box.depth === depth),
      ArrowRight: () => boxes.find((box, index) => index > at && box.depth === depth),
    }[event.key];
    if (!other) return;
    other()?.button.focus();
    event.preventDefault();
  }

  draw();
  const tools = h(
    'div.tools',
    choice(
      'Width',
      FLAME_MEASURES.map(([title]) => title),
      measure,
      (chosen) => {
        measure = chosen;
        draw();
      },
    ),
    h('small', 'Summed over threads and ranks. A click zooms.'),
  );
  return { element: [tools, view], zoom };
}

/** The end of a path says most. */
const pathLink = (node) =>
  h(
    'button.link.path',
    { title: node.path },
    node.parent && h('small', `${node.parent.path} ›\u00a0`),
    h('span', node.name),
  );

function rangeSection({ report, ranges }) {
  if (!ranges.length && !report.unlisted_ranges) return null;
  const flame = flameView(report.tree);
  const time = (title, key, hint) =>
    ranges.some((node) => node[key]) && figure(title, (node) => positive(node[key]), duration, hint);
  const unlisted = report.unlisted_ranges + sum(ranges, (node) => node.unlisted_children);
  return [
    card(null, null, flame.element),
    card(
      null,
      null,
      table(
        'Ranges',
        [
          words(
            'Range',
            (node) => node.path,
            (_, node) => pathLink(node),
          ),
          figure('Calls', (node) => (node.class === 'thread' ? null : node.calls), count),
          time('Host', 'host_ns'),
          time('Host, self', 'self_host_ns', 'Outside its children'),
          time('Kernels', 'device_ns', 'Of the kernels launched within it'),
          time('Kernels, self', 'self_device_ns', 'Outside its children'),
          time('Transfers', 'transfer_ns'),
        ],
        ranges,
        { searched: (node) => node.path, onOpen: flame.zoom },
      ),
    ),
    unlisted > 0 &&
      note(
        `${counted(unlisted, 'short range')} are left out, with those in them; `,
        h('code', 'kernscope report --view tree'),
        ' has all.',
      ),
  ];
}
