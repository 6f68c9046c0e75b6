// What a person has typed and not yet sent. It belongs to that person and this tab, and outlasts Back, a reload and an
// expired session. Signing out discards it.

import { session } from "../api.js";
import { parse } from "./json.js";

const PREFIX = "draft:";
const inMemory = new Map();

/** A part of a draft, such as a secret, that is kept only in memory, and so only until the page is loaded again. */
export class Unstored {
  constructor(value) {
    this.value = value;
  }
  toJSON() {}
}

export const unwrap = (part) => (part instanceof Unstored ? part.value : part);

/** The draft with this name: `read()` gives the JSON value of the last `write(value)`, or undefined. */
export function draft(name) {
  const key = PREFIX + JSON.stringify([session.name, name]);
  return {
    read: () => inMemory.get(key) ?? withStorage((storage) => parse(storage.getItem(key) ?? "null")) ?? undefined,
    write(value) {
      inMemory.set(key, value);
      withStorage((storage) => {
        storage.removeItem(key); // If the new one does not fit, an older one must not come back in its place.
        storage.setItem(key, JSON.stringify(value));
      });
    },
    clear() {
      inMemory.delete(key);
      withStorage((storage) => storage.removeItem(key));
    },
  };
}

export function discardDrafts() {
  inMemory.clear();
  withStorage((storage) => Object.keys(storage).forEach((key) => key.startsWith(PREFIX) && storage.removeItem(key)));
}

/** Storage can be full or forbidden. Drafts are then kept in memory alone. */
function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return undefined;
  }
}
