// The live page. Names come from users, so text enters the document only as text nodes.

/**
 * @typedef {Record<string, number>} Amounts
 * @typedef {"used" | "fair_share" | "guarantee" | "max"} Field
 * @typedef {Record<Field, Amounts> & {label: string}} Partition
 * @typedef {{path: string, policy: string, stopped: boolean, apps: number, pending: number,
 *   partitions: Partition[]}} Queue
 * @typedef {{now: number, used: Amounts, total: Amounts}} Sample
 * @typedef {Sample & {nodes: Amounts, apps: Amounts, containers: number, pending: number,
 *   queues: Queue[], sub_clusters?: SubCluster[]}} Cluster
 * @typedef {{name: string, state: string, nodes: number, total: Amounts, used: Amounts,
 *   apps: number, pending: number}} SubCluster
 * @typedef {{unanswered?: {sub_cluster: string, message: string}[]}} Reply
 * @typedef {{app: number, name: string, user: string, queue: string, state: string, end: string,
 *   used: Amounts, pending: number, home?: string,
 *   reason: ?{text: string, key: ?string, waiting_helps: boolean}}} App
 * @typedef {{name: string, state: string, rack: string, label: string, resources: Amounts,
 *   used: Amounts, containers: number, sub_cluster?: string}} Machine
 */

/**
 * A title, what a row shows there, and perhaps a class.
 * @template Row
 * @typedef {[string, (row: Row) => Node | string, string?]} Column
 */

const PERIOD_MS = 2000;
const ROWS = 200;
const QUEUE_ROWS = 2000;
const SAMPLES = 1800;
const COLOURS = [
  "#3b7dd8",
  "#d9822b",
  "#2f9e6e",
  "#a65cc9",
  "#d1495b",
  "#7a8b99",
  "#b59f00",
  "#00a5b5",
];

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
/** @param {string} id */
const input = (id) => /** @type {HTMLInputElement} */ (byId(id));
/** @type {Sample[]} */
const samples = [];
/** @type {?uPlot} */
let chart = null;
let timer = 0;
// Rises with each refresh, so that a slow reply cannot draw over a later one.
let round = 0;

/** @param {string} tag @param {string} className @param {(Node | string)[]} children */
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/** @param {number} number */
const count = (number) => number.toLocaleString("en");
/** @param {Amounts} amounts @param {string} name */
const held = (amounts, name) => (Object.hasOwn(amounts, name) ? amounts[name] : 0);

/** @param {string} name @param {number} value */
function amount(name, value) {
  if (name !== "memory" || value === 0) return count(value);
  const power = Math.min(3, Math.floor(Math.log2(value) / 10));
  return `${count(Number((value / 1024 ** power).toFixed(1)))} ${["MiB", "GiB", "TiB", "PiB"][power]}`;
}

/** @param {Amounts} all */
function amounts(all) {
  /** @param {[string, number]} pair */
  const shown = ([name, value]) => amount(name, value) + (name === "memory" ? "" : ` ${name}`);
  return Object.entries(all)
    .filter(([, value]) => value > 0)
    .map(shown)
    .join(", ");
}

/**
 * @template Row
 * @param {string} id @param {Column<Row>[]} columns @param {Row[]} rows @param {boolean} cut
 */
function table(id, columns, rows, cut) {
  /** @param {(column: Column<Row>) => Node} cell */
  const line = (cell) => element("tr", "", ...columns.map(cell));
  const head = line(([title, , kind = ""]) => element("th", kind, title));
  const body = rows.map((row) => line(([, show, kind = ""]) => element("td", kind, show(row))));
  const parts = [element("table", "", element("thead", "", head), element("tbody", "", ...body))];
  if (cut) parts.push(element("p", "note", `Only the first ${count(rows.length)} are shown.`));
  // Redrawing would drop the text that the reader has selected.
  const selection = getSelection();
  if (selection && !selection.isCollapsed && byId(id).contains(selection.anchorNode)) return;
  byId(id).replaceChildren(...(rows.length ? parts : [element("p", "note", "None.")]));
}

/** @param {number} whole @param {number} used @param {Amounts} marks */
function bar(whole, used, marks = {}) {
  /** @param {string} kind @param {"width" | "left"} side @param {number} value */
  const part = (kind, side, value) => {
    const mark = element("i", kind);
    mark.style[side] = `${whole ? Math.min(100, (100 * value) / whole) : 0}%`;
    return mark;
  };
  const ticks = Object.entries(marks).filter(([, value]) => value > 0);
  return element(
    "div",
    "bar",
    part("used", "width", used),
    ...ticks.map(([kind, at]) => part(kind, "left", at)),
  );
}

/**
 * Keeps a menu's options up to date, and returns the chosen one.
 * @param {string} id @param {string[]} values @param {(value: string) => string} title
 */
function choice(id, values, title = (value) => value) {
  const menu = /** @type {HTMLSelectElement} */ (byId(id));
  if (JSON.stringify([...menu.options].map((option) => option.value)) !== JSON.stringify(values)) {
    const chosen = menu.value;
    menu.replaceChildren(
      ...values.map((value) => new Option(title(value), value, false, value === chosen)),
    );
  }
  return menu.value;
}

/** @param {Cluster} cluster */
function drawTotals(cluster) {
  const idle = cluster.nodes.unhealthy + cluster.nodes.draining + cluster.nodes.lost;
  /** @param {[string, number]} pair */
  const use = ([name, all]) => [
    name,
    `${amount(name, held(cluster.used, name))} of ${amount(name, all)}`,
  ];
  const totals = [
    ["nodes", `${count(cluster.nodes.running)} running${idle ? `, ${count(idle)} not` : ""}`],
    ["apps", `${count(cluster.apps.running)} running, ${count(cluster.apps.waiting)} waiting`],
    ["containers", `${count(cluster.containers)} running, ${count(cluster.pending)} pending`],
    ...Object.entries(cluster.total).map(use),
  ];
  /** @param {string[]} pair */
  const tile = ([name, value]) =>
    element("div", "", element("dt", "", name), element("dd", "", value));
  byId("totals").replaceChildren(...totals.map(tile));
}

/** @param {Reply[]} replies */
function drawMissing(replies) {
  const all = replies.flatMap((reply) => reply.unanswered ?? []);
  const causes = [...new Map(all.map((member) => [member.sub_cluster, member.message])).values()];
  byId("missing").hidden = causes.length === 0;
  byId("missing").textContent = `The figures and lists leave out ${causes.join(". And ")}.`;
}

/** @param {Cluster} cluster @param {string} resource */
function drawSubClusters({ sub_clusters: all = [] }, resource) {
  /** @type {Column<SubCluster>[]} */
  const columns = [
    ["Sub-cluster", (member) => member.name],
    ["State", (member) => element("span", member.state === "running" ? "" : "bad", member.state)],
    ["Nodes", (member) => count(member.nodes), "figure"],
    [resource, (member) => bar(held(member.total, resource), held(member.used, resource))],
    ["Used", (member) => amounts(member.used)],
    ["Size", (member) => amounts(member.total)],
    ["Apps", (member) => count(member.apps), "figure"],
    ["Pending", (member) => count(member.pending), "figure"],
  ];
  byId("federation").hidden = all.length === 0;
  table("sub-clusters", columns, all, false);
}

/** @param {Sample} sample */
function drawChart({ now, used, total }) {
  const names = Object.keys(total);
  samples.push({ now, used, total });
  samples.splice(0, samples.length - SAMPLES);
  /** @type {(name: string) => (sample: Sample) => ?number} */
  const percent = (name) => (sample) =>
    held(sample.total, name) ? (100 * held(sample.used, name)) / sample.total[name] : null;
  /** @type {uPlot.AlignedData} */
  const data = [
    samples.map((sample) => sample.now / 1000),
    ...names.map((name) => samples.map(percent(name))),
  ];
  const size = { width: byId("chart").clientWidth, height: 170 };
  if (
    !chart ||
    JSON.stringify(chart.series.slice(1).map((series) => series.label)) !== JSON.stringify(names)
  ) {
    const axis = { stroke: "#808890", grid: { stroke: "#80889030" } };
    /** @param {uPlot} _ @param {?number} at */
    const value = (_, at) => (at === null ? "" : `${at.toFixed(1)}%`);
    const series = names.map((label, at) => ({ label, stroke: COLOURS[at], width: 2, value }));
    /** @type {uPlot.Scales} */
    const scales = {
      x: {
        range: ({ data: [at] }) => [Math.min(at[0], at[at.length - 1] - 60), at[at.length - 1]],
      },
      y: { range: [0, 105] },
    };
    /** @type {uPlot.Axis[]} */
    const axes = [
      { ...axis, space: 90 },
      { ...axis, values: (_, ticks) => ticks.map((at) => `${at}%`) },
    ];
    chart?.destroy();
    chart = new uPlot({ ...size, scales, axes, series: [{}, ...series] }, data, byId("chart"));
  }
  chart.setSize(size);
  chart.setData(data);
}

/** @param {Cluster} cluster @param {string} resource */
function drawQueues({ queues }, resource) {
  const labels = queues[0].partitions.map((partition) => partition.label);
  const label = choice("partition", labels, (name) => (name ? `label ${name}` : "unlabelled"));
  /** @param {Queue} queue @param {Field} field */
  const get = (queue, field) => held(queue.partitions[labels.indexOf(label)][field], resource);
  /** @type {(title: string, field: Field) => Column<Queue>} */
  const figure = (title, field) => [
    title,
    (queue) => amount(resource, get(queue, field)),
    "figure",
  ];
  /** @param {Queue} queue */
  const name = (queue) => {
    const steps = queue.path.split(".");
    const text = element(
      "div",
      "",
      steps[steps.length - 1].replaceAll("%2E", "."),
      queue.stopped ? " (stopped)" : "",
    );
    text.title = queue.path;
    text.style.paddingLeft = `${steps.length - 1}rem`;
    return text;
  };
  /** @param {Queue} queue */
  const marks = (queue) => ({
    guarantee: get(queue, "guarantee"),
    share: get(queue, "fair_share"),
  });
  /** @type {Column<Queue>[]} */
  const columns = [
    ["Queue", name],
    ["Part of the nodes", (queue) => bar(get(queues[0], "max"), get(queue, "used"), marks(queue))],
    figure("Used", "used"),
    figure("Fair share", "fair_share"),
    figure("Guarantee", "guarantee"),
    figure("Max", "max"),
    ["Apps", (queue) => count(queue.apps), "figure"],
    ["Pending", (queue) => count(queue.pending), "figure"],
    ["Policy", (queue) => queue.policy],
  ];
  table("queues", columns, queues.slice(0, QUEUE_ROWS), queues.length > QUEUE_ROWS);
}

/** @param {{apps: App[], next: ?number}} page */
function drawApps({ apps, next }) {
  /** @param {App} app */
  const why = ({ reason }) =>
    reason
      ? element(
          "span",
          reason.waiting_helps ? "" : "bad",
          reason.text,
          reason.key ? ` (see ${reason.key})` : "",
        )
      : "";
  /** @type {Column<App>[]} */
  const columns = [
    ["App", (app) => String(app.app), "figure"],
    ["Name", (app) => app.name],
    ["User", (app) => app.user],
    ["Queue", (app) => app.queue],
    ["State", (app) => (app.state === "finished" ? app.end : app.state)],
    ["Holds", (app) => amounts(app.used)],
    ["Pending", (app) => count(app.pending), "figure"],
    ["Why it waits", why],
  ];
  if (apps[0]?.home) columns.splice(4, 0, ["Home", (app) => app.home ?? ""]);
  table("apps", columns, apps, next !== null);
}

/** @param {{nodes: Machine[], next: ?string}} page @param {string} resource */
function drawNodes({ nodes, next }, resource) {
  /** @type {Column<Machine>[]} */
  const columns = [
    ["Node", (node) => node.name],
    ["State", (node) => element("span", node.state === "running" ? "" : "bad", node.state)],
    ["Rack", (node) => node.rack],
    ["Label", (node) => node.label],
    [resource, (node) => bar(held(node.resources, resource), held(node.used, resource))],
    ["Used", (node) => amounts(node.used)],
    ["Size", (node) => amounts(node.resources)],
    ["Containers", (node) => count(node.containers), "figure"],
  ];
  if (nodes[0]?.sub_cluster)
    columns.splice(2, 0, ["Sub-cluster", (node) => node.sub_cluster ?? ""]);
  table("nodes", columns, nodes, next !== null);
}

/** @param {string} path @param {Record<string, string>} query */
async function read(path, query = {}) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== ""));
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("token")}` };
  const reply = await fetch(`v1/${path}?${given}`, {
    headers,
    signal: AbortSignal.timeout(30_000),
  });
  const body = await reply.json();
  if (!reply.ok) throw new Error(body.message, { cause: reply.status });
  return body;
}

/** @param {boolean} signedIn @param {string} notice */
function show(signedIn, notice, bad = false) {
  byId("enter").hidden = signedIn;
  byId("leave").hidden = !signedIn;
  byId("notice").textContent = notice;
  byId("notice").className = bad ? "bad" : "";
  if (!signedIn) {
    sessionStorage.removeItem("token");
    byId("live").hidden = true;
  }
}

async function refresh() {
  clearTimeout(timer);
  const thisRound = ++round;
  if (sessionStorage.getItem("token") === null) return show(false, "");
  if (document.hidden) return;
  const filter = {
    live: String(!input("finished").checked),
    queue: input("queue").value,
    user: input("user").value,
  };
  try {
    const [cluster, apps, nodes] = await Promise.all([
      read("cluster"),
      read("apps", { ...filter, limit: String(ROWS) }),
      read("nodes", { from: input("from").value, limit: String(ROWS) }),
    ]);
    if (thisRound !== round) return;
    show(true, `Updated at ${new Date(cluster.now).toLocaleTimeString()}`);
    byId("live").hidden = false;
    const names = Object.keys(cluster.total).sort(
      (a, b) => Number(b === "memory") - Number(a === "memory"),
    );
    const resource = choice("resource", names);
    drawMissing([cluster, apps, nodes]);
    drawTotals(cluster);
    drawSubClusters(cluster, resource);
    drawChart(cluster);
    drawQueues(cluster, resource);
    drawApps(apps);
    drawNodes(nodes, resource);
  } catch (thrown) {
    const error = /** @type {Error} */ (thrown);
    if (thisRound !== round) return;
    if (error.cause === 401 || error.cause === 403) return show(false, error.message, true);
    show(true, `Not up to date: ${error.message}`, true);
  }
  timer = setTimeout(refresh, PERIOD_MS);
}

byId("enter").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", encodeURIComponent(input("token").value.trim()));
  input("token").value = "";
  refresh();
});
byId("leave").addEventListener("click", () => {
  sessionStorage.removeItem("token");
  location.reload();
});
byId("live").addEventListener("input", refresh);
document.addEventListener("visibilitychange", refresh);
refresh();
