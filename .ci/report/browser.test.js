// Writes reports with the program, and uses them in Chromium.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";

import puppeteer from "puppeteer-core";

const program = path.resolve(process.env.FAIRWEAVE ?? "target/release/fairweave");
const folder = fs.mkdtempSync(path.join(os.tmpdir(), "report-"));
const browser = await puppeteer.launch({
  executablePath: process.env.CHROMIUM,
  // Chromium does not start as root with its sandbox. It opens only the files written here.
  args: process.getuid() === 0 ? ["--no-sandbox"] : [],
});
after(async () => {
  await browser.close();
  fs.rmSync(folder, { recursive: true });
});

/** Runs a command on some files, opens its report, and fails the test on any error or request. */
async function report(context, files, ...command) {
  for (const [name, content] of Object.entries(files)) {
    const text = typeof content === "string" ? content : JSON.stringify(content);
    fs.writeFileSync(path.join(folder, name), text);
  }
  const options = ["--workload", "w.json", "--report", "out.html"];
  execFileSync(program, [...command, ...options], { cwd: folder, stdio: "pipe" });
  const [page, problems] = [await browser.newPage(), []];
  const url = pathToFileURL(path.join(folder, "out.html")).href;
  page.on("pageerror", (error) => problems.push(error.message));
  page.on("console", (message) => problems.push(message.text()));
  page.on("request", (request) => {
    if (request.url() !== url && !request.url().startsWith("data:")) problems.push(request.url());
  });
  context.after(() => assert.deepEqual(problems, []));
  await page.setOfflineMode(true);
  await page.setViewport({ width: 1280, height: 900 });
  await page.goto(url);
  return page;
}

const text = (page, selector) => page.$eval(selector, (element) => element.textContent);
const slots = (count) => ({ slots: count });
const app = (name, queue, submit, count, duration) => {
  return { name, user: name, queue, submit, tasks: [{ count, resources: slots(1), duration }] };
};
const small = {
  "w.json": {
    nodes: [{ name: "n", resources: slots(4) }],
    apps: [app("x", "a", 0, 8, 600), app("y", "b", 60, 2, 300), app("z", "c", 0, 1, 1)],
  },
  "old.toml": "[queues.a]\n[queues.b]\n[queues.c]",
  "new.toml": "[queues.a]\nmax = { slots = 2 }\n[queues.b]",
};

test("a comparison leads with what is lost, and shows each queue", async (context) => {
  const page = await report(context, small, "compare", "old.toml", "new.toml");
  assert.match(await text(page, ".verdict"), /^B loses 1 app/);
  await page.click("#changes ::-p-text(root.a)");
  assert.equal(await page.$eval("#pick", (picker) => picker.value), "root.a");
  assert.match(await text(page, "#panels > :last-child .costliest"), /queues\.a\.max, with 30m/);

  const chart = await page.$("#panels > :last-child .u-over");
  await chart.hover();
  assert.match(await text(page, "#panels > :last-child .u-legend"), /used2fair share/);
  const { x, y, width } = await chart.boundingBox();
  await page.mouse.move(x + width / 4, y + 20);
  await page.mouse.down();
  await page.mouse.move(x + width / 2, y + 20, { steps: 4 });
  await page.mouse.up();
  const starts = await page.evaluate("plots.map((plot) => Math.round(plot.scales.x.min / 100))");
  assert.deepEqual(starts, [6, 6, 6, 6], "every chart zooms");
});

test("apps that fail in every run are listed at the top", async (context) => {
  const page = await report(context, small, "compare", "new.toml", "--size", "2");
  assert.match(await text(page, "#runs h3"), /in every run: 1 app$/);
  assert.match(await text(page, "#runs"), /zzrejectedno queue is named/);
});

test("a phone needs no sideways scrolling", async (context) => {
  const page = await report(context, small, "compare", "old.toml", "new.toml");
  await page.setViewport({ width: 390, height: 800 });
  await page.waitForFunction("document.documentElement.scrollWidth <= 390", { timeout: 5000 });
});

test("a replay in which nothing happens has a page too", async (context) => {
  const files = { ...small, "w.json": { nodes: small["w.json"].nodes } };
  const page = await report(context, files, "simulate", "--config", "old.toml");
  assert.match(await text(page, "#panels"), /No app waited/);
});

test("names that hold markup stay text", async (context) => {
  const names = ["</script><img id=ran>", "<!--<script>", '"><b id=ran>&amp;', "__proto__"];
  const files = {
    "w.json": {
      nodes: [{ name: "n", resources: { ...slots(1), "<i id=ran>": 1 } }],
      apps: names.map((name) => app(name, name, 0, 2, 10)),
    },
    "<u id=ran>.toml": "",
    "none.toml": "[other_queues]\nmax_running_apps = 0",
  };
  const page = await report(context, files, "compare", "<u id=ran>.toml", "none.toml");
  assert.equal(await page.title(), "What if: <u id=ran>.toml or none.toml");
  for (const name of names) {
    for (const section of ["#apps", "#users", "#queues"]) {
      assert.ok((await text(page, section)).includes(name), `${name} in ${section}`);
    }
    await page.select("#pick", `root.${name}`);
    assert.equal((await page.$$("#panels canvas")).length, 4);
  }
  assert.equal(await page.$("#ran"), null);
});

test("a year of jobs in 500 queues makes a small page", async (context) => {
  const job = (_, at) => {
    const queue = `q${(at * 7919) % 500}`;
    return {
      ...app(`job${at}`, queue, at * 315, 1 + (at % 7), 3600 + ((at * 613) % 30000)),
      user: `u${at % 997}`,
    };
  };
  const nodes = [{ name: "n", count: 30, resources: slots(8) }];
  const files = { "w.json": { nodes, apps: Array.from({ length: 100_000 }, job) }, "c.toml": "" };
  const page = await report(context, files, "compare", "c.toml", "--size", "90%");
  const megabytes = fs.statSync(path.join(folder, "out.html")).size / 1e6;
  const loaded = await page.evaluate("performance.getEntriesByType('navigation')[0].duration");
  context.diagnostic(`${megabytes.toFixed(1)} MB, loaded in ${loaded.toFixed()} ms`);
  assert.ok(megabytes < 12);
  assert.ok((await page.evaluate("document.querySelectorAll('*').length")) < 5000);

  await page.type("#queues input", "q499");
  assert.equal((await page.$$("#queues tbody tr")).length, 1);
  await page.click("#queues td button");
  assert.equal(await page.$eval("#pick", (picker) => picker.value), "root.q499");
  await page.click("#users ::-p-text(Apps)");
  await page.click("#users ::-p-text(Apps)");
  assert.equal(await text(page, "#users tbody td:nth-child(3)"), "100100");
});
