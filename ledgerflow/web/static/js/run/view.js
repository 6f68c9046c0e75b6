// What the run page knows and what it is looking at. It loads only the items on show, so width costs nothing.

import { get, runPath, withQuery, workflowPath } from "../api.js";
import { hasEnded, learnKinds, traitsOf } from "../lib/vocabulary.js";
import { rowsWithButtons } from "./attention.js";
import { itemScope, itemsOf } from "./rounds.js";

const REVIEWS_SHOWN = 3;
const ATTENTION_ROWS = 20;
const MAX_PAGE = 10_000;
const ROLLBACK = ".rollback";

/** It runs code, here or elsewhere, and does not just wait or hold other nodes. */
function doesWork(row) {
  const traits = traitsOf(row);
  return traits.polls || !(traits.is_block || traits.waits);
}

/** The state lists the latest round of each of these rows, and then the items that need attention. */
function pageSize(rowsOutsideItems) {
  const names = new Set(rowsOutsideItems.map((row) => row.path.replace(/@\d+$/, "")));
  return Math.min(MAX_PAGE, names.size + ATTENTION_ROWS);
}

export class RunView {
  run = null;
  workflow = null; // The version that the run follows now, which a deploy can change.
  approvals = [];
  failures = []; // Failed items, by cause.
  stopped = []; // The nodes that may need a notice, each with the `controls` that apply to it.
  undoable = false; // Whether a rollback would have anything to do.
  detail = null; // The document of the node on show.
  rounds = new Map(); // Where an earlier round than the latest is on show.
  #items = new Map();
  #scopes = new Map();

  constructor(id, selected, onchange) {
    Object.assign(this, { path: runPath(id), selected, linked: selected, onchange });
    this.#reveal(selected);
  }

  get ended() {
    return hasEnded(this.run);
  }

  get specs() {
    return this.workflow.specs;
  }

  get rows() {
    return [...this.#scopes.values()].flat();
  }

  /** The node in the side panel: the chosen one, or else the one that matters now. */
  get shown() {
    if (this.selected) return this.selected;
    if (this.run.status === "failed") return this.run.error?.path || null;
    if (this.ended || this.approvals.length) return null;
    const rows = this.rowsIn("");
    const live = rows.filter((row) => !row.ended_at);
    return (live.find(doesWork) ?? live.find((row) => traitsOf(row).has_items) ?? live.at(-1))?.path ?? null;
  }

  /** Whether a row is, or encloses, the node that the page's address named. */
  leadsToLinked(row) {
    const { rows } = this;
    let path = this.linked;
    while (path && path !== row.path) path = rows.find((other) => other.path === path)?.parent;
    return Boolean(path);
  }

  rowsIn(scope) {
    return this.#scopes.get(scope) ?? [];
  }

  /** Unless one was chosen, an item that needs attention is shown, or the first. */
  itemOf(row) {
    if (this.#items.has(row.path)) return this.#items.get(row.path);
    const troubled = this.run.nodes.filter((node) => ["failed", "unknown", "waiting_human"].includes(node.status));
    return troubled.flatMap((node) => itemsOf(node.path)).find(([path]) => path === row.path)?.[1] ?? 0;
  }

  select(path) {
    this.selected = path;
    this.#reveal(path);
    history.replaceState(null, "", withQuery(this.path, { node: path }));
    this.onchange({ selection: true });
  }

  showItem(path, index) {
    this.#items.set(path, index);
    this.onchange();
  }

  showRound(key, index) {
    this.rounds.set(key, index);
    this.onchange();
  }

  /** Everything that the chart and the timeline are drawn from. */
  get signature() {
    return [this.run.version, this.rows, this.shown, this.ended, [...this.rounds], [...this.#scopes.keys()]];
  }

  async load() {
    // The state comes first: the stream goes on from its last event, so no later change is missed.
    const run = await get(this.path, { limit: pageSize(this.rowsIn("")) });
    const [top, approvals] = await Promise.all([this.#fetchScope(""), this.#fetchApprovals()]);
    if (run.next_offset !== null && run.nodes.length < pageSize(top)) run.nodes = (await get(this.path, { limit: pageSize(top) })).nodes;
    const workflow = run.version === this.run?.version ? this.workflow : await get(workflowPath(run.workflow), { version: run.version });
    learnKinds(workflow);
    [this.run, this.workflow] = [run, workflow];
    const scopes = new Map([["", top]]);
    await this.#fetchItems(top, scopes);
    const rows = [...run.nodes, ...[...scopes.values()].flat()];
    const [stopped, failures, undoable] = await Promise.all([this.#fetchStopped(run, rows), this.#fetchFailures(rows), this.#fetchUndoable(run)]);
    [this.#scopes, this.approvals, this.stopped, this.failures, this.undoable] = [scopes, approvals, stopped, failures, undoable];
  }

  async loadDetail() {
    const path = this.shown;
    this.detail = path && (await get(`${this.path}/node`, { path }).catch((error) => this.#forget(error)));
  }

  #forget(error) {
    if (error.status !== 404) throw error;
    this.selected = null;
    return null;
  }

  #reveal(path) {
    for (const [each, index] of itemsOf(path ?? "")) this.#items.set(each, index);
  }

  async #fetchScope(scope) {
    return (await get(`${this.path}/nodes`, { scope })).nodes;
  }

  async #fetchItems(rows, scopes) {
    const shown = rows.filter((row) => row.details.count).map((row) => itemScope(row.path, this.itemOf(row)));
    const fetched = await Promise.all(shown.map((scope) => this.#fetchScope(scope)));
    shown.forEach((scope, index) => scopes.set(scope, fetched[index]));
    if (shown.length) await this.#fetchItems(fetched.flat(), scopes);
  }

  async #fetchStopped(run, rows) {
    const known = [...new Map(rows.map((row) => [row.path, row])).values()];
    const stopped = known.filter((row) => ["failed", "unknown", "waiting"].includes(row.status));
    const paths = rowsWithButtons(run, stopped).map((row) => ["path", row.path]);
    const { controls } = paths.length ? await get(`${this.path}/controls?${new URLSearchParams(paths)}`) : { controls: {} };
    return stopped.map((row) => ({ ...row, controls: Object.hasOwn(controls, row.path) ? controls[row.path] : [] }));
  }

  async #fetchUndoable(run) {
    if (!hasEnded(run) || run.rollback || !Object.values(this.specs).some((spec) => spec.attached.compensate)) return false;
    const { controls } = await get(`${this.path}/controls`, { path: ROLLBACK });
    return controls[ROLLBACK].includes("rollback");
  }

  async #fetchFailures(rows) {
    const mayHaveSome = rows.some((row) => row.details.failed || (row.error && itemsOf(row.path).length));
    return mayHaveSome ? (await get(`${this.path}/failures`)).failures : [];
  }

  async #fetchApprovals() {
    const ask = async (query) => (await get(`${this.path}/approvals`, query)).approvals;
    const first = await ask({ limit: REVIEWS_SHOWN });
    const missing = this.selected && first.length >= REVIEWS_SHOWN && !first.some((approval) => approval.path === this.selected);
    return missing ? [...(await ask({ path: this.selected })), ...first] : first;
  }
}
