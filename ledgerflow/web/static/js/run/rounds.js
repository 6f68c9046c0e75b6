// Which rows of a run belong to which place in the chart.

/**
 * Split the rows of one list of specs into rounds. A round begins wherever the flow steps back,
 * and keeps the rows before that point. Each is {rows: Map(spec id -> row), all: every row made during it}.
 */
export function rounds(ids, siblings) {
  const positions = new Map(ids.map((id, position) => [id, position]));
  const found = [{ rows: new Map(), all: [], from: 0 }];
  let reached = -1;
  for (const row of siblings) {
    const position = positions.get(row.spec);
    if (position <= reached) {
      const kept = [...found.at(-1).rows].filter(([id]) => positions.get(id) < position);
      found.push({ rows: new Map(kept), all: [], from: position });
    }
    found.at(-1).all.push(row);
    if (position === undefined) continue;
    found.at(-1).rows.set(row.spec, row);
    reached = position;
  }
  return found;
}

/** The items that a path lies in, outermost first: "a[1]/b[2]/c" gives ["a", 1] and ["a[1]/b", 2]. */
export const itemsOf = (path) => [...path.matchAll(/\[(\d+)\]\//g)].map((match) => [path.slice(0, match.index), Number(match[1])]);
export const itemScope = (path, index) => `${path}[${index}]/`;
