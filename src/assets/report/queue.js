// The charts and waits of the queue that is picked.
"use strict";

/** @type {uPlot[]} */
let plots = [];

/** @param {Series} series */
function unpack([peak, levels]) {
  /** @type {number[]} */
  const values = [];
  for (const level of levels) {
    if (level >= 0) values.push((level * peak) / LEVELS);
    else values.push(...Array(-level).fill(values.at(-1)));
  }
  // A step is drawn up to the next point, so the last needs one more.
  return [...values, values[values.length - 1]];
}

/** @param {string} name */
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

/**
 * All charts share one time axis, and zoom together.
 * @param {HTMLElement} holder
 * @param {number} run
 * @param {{label: string, colour: string, series: Series, dash?: number[]}[]} lines
 * @param {{height: number, top: number, show: (figure: number) => string}} look
 */
function plot(holder, run, lines, { height, top, show }) {
  const values = lines.map(({ series }) => unpack(series));
  const times = values[0].map((_, at) => Math.min(at * data.charts[run].step, data.runs[run].end));
  const end = Math.max(1, ...data.runs.map((own) => own.end));
  const grid = { stroke: colour("line"), width: 1 };
  const axis = { stroke: colour("faint"), grid, ticks: grid };
  /** @type {uPlot.Options} */
  const options = {
    width: holder.clientWidth,
    height,
    cursor: { sync: { key: "time" } },
    scales: {
      x: {
        time: false,
        range: (_, min, max) => (min === 0 && max >= data.runs[run].end ? [0, end] : [min, max]),
      },
      y: { range: [0, top * 1.05 || 1] },
    },
    axes: [
      { ...axis, size: 28, space: 70, incrs: TICKS, values: (_, marks) => marks.map(time) },
      { ...axis, size: 72, space: 20, values: (_, marks) => marks.map(show) },
    ],
    series: [
      { label: "at", value: (_, at) => time(at) },
      ...lines.map((line, at) => ({
        label: line.label,
        stroke: colour(line.colour),
        fill: at ? undefined : `color-mix(in srgb, ${colour(line.colour)} 25%, transparent)`,
        dash: line.dash,
        width: line.dash ? 2 : 1,
        points: { show: false },
        paths: uPlot.paths.stepped?.({ align: 1 }),
        value: (/** @type {uPlot} */ _, /** @type {number?} */ own) =>
          own === null ? "" : show(own),
      })),
    ],
  };
  plots.push(new uPlot(options, [times, ...values], holder));
}

/** @param {Group} queue @param {HTMLElement[]} holders */
function drawCharts(queue, holders) {
  const resource = resourcePicker.value;
  const all = data.charts.map(({ resources, queues }) => {
    const [own, at] = [queues[queue.name], resources.indexOf(resource)];
    return own && at >= 0 ? [own[0], ...own.slice(1 + 3 * at, 4 + 3 * at)] : [];
  });
  const peak = (/** @type {Series[]} */ list) => Math.max(0, ...list.map(([top]) => top));
  const top = peak(all.flatMap((own) => own.slice(1)));
  const mostWaiting = peak(all.flatMap((own) => own.slice(0, 1)));
  // Memory is counted in MiB. It is drawn in a larger unit, so that the axis has round marks.
  const power = resource === "memory" ? Number(top >= 2 ** 11) + Number(top >= 2 ** 22) : 0;
  const unit = resource === "memory" ? [" MiB", " GiB", " TiB"][power] : "";
  /** @param {Series} series @returns {Series} */
  const scaled = ([most, levels]) => [most / 1024 ** power, levels];
  all.forEach(([waiting, used, share, guarantee], run) => {
    const holder = holders[run];
    if (!waiting) return holder.append(make("p", "hint", "This run has no chart of it."));
    const lines = [
      { label: "used", colour: "used", series: scaled(used) },
      { label: "fair share", colour: "share", series: scaled(share) },
      { label: "guarantee", colour: "guarantee", series: scaled(guarantee), dash: [6, 4] },
    ];
    plot(holder, run, lines, {
      height: 190,
      top: top / 1024 ** power,
      show: (own) => rough(own) + unit,
    });
    const line = { label: "apps that wait", colour: "bad", series: waiting };
    plot(holder, run, [line], { height: 100, top: mostWaiting, show: rough });
  });
}

/** @param {Group} queue @param {number} run */
function waitsOf(queue, run) {
  const own = queue.runs[run];
  const ends = data.wait_bins.map(time);
  const labels = ["none", ...ends.slice(1).map((end) => `to ${end}`), "longer"];
  const last = Math.max(...queue.runs.map((one) => one.wait_bins.findLastIndex(Boolean)));
  const bins = bars(
    own.wait_bins.slice(0, last + 1).map((count, at) => [labels[at], [count], number(count)]),
    Math.max(...queue.runs.flatMap((one) => one.wait_bins)),
  );
  const reasons = bars(
    own.reasons.map((blame) => [blame.code, [blame.to_start, blame.for_more], time(waited(blame))]),
    Math.max(0, ...queue.runs.flatMap((one) => one.reasons.map(waited))),
  );
  const key = own.reasons.length ? "Solid: to start. Faint: for more." : "No app waited.";
  const costliest = own.costliest
    ? [
        make("code", "", own.costliest.setting ?? ""),
        `, with ${time(waited(own.costliest))} of waiting`,
      ]
    : ["none"];
  const halves = [
    make("div", "", make("h3", "", "Apps by wait to start"), bins),
    make("div", "", make("h3", "", "Waiting by reason"), reasons, make("p", "hint", key)),
  ];
  return [
    make("div", "halves", ...halves),
    make("p", "costliest", make("b", "", "Costliest setting: "), ...costliest),
  ];
}

function showQueue() {
  const queue = data.queues[queuePicker.selectedIndex];
  plots.forEach((old) => old.destroy());
  plots = [];
  const holders = data.runs.map(() => make("div", ""));
  const panels = data.runs.map(({ label }, run) =>
    make(
      "div",
      "",
      compared ? make("h3", "", badge(run), label) : "",
      holders[run],
      ...waitsOf(queue, run),
    ),
  );
  byId("panels").replaceChildren(...panels);
  drawCharts(queue, holders);
}
