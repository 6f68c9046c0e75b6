// JSON that keeps integers too large for a JavaScript number, such as 64-bit ids, so that an edit cannot round them.

export const isExactNumber = (value) => JSON.isRawJSON?.(value) ?? false;
export const isRecord = (value) => value !== null && typeof value === "object" && !Array.isArray(value) && !isExactNumber(value);
export const scalarText = (value) => (isExactNumber(value) ? value.rawJSON : String(value));

export function parse(text) {
  if (!/\d{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (key, value, context) =>
    typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source) ? JSON.rawJSON(context.source) : value,
  );
}
