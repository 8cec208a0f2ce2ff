// How figures are written. One that is null is unknown, which is not zero.

const known = (spell) => (value) => (value == null ? "unknown" : spell(value));
const digits = (value, most) => value.toLocaleString("en", { maximumFractionDigits: most });
const short = (value) => digits(value, value < 10 ? 1 : 0);

export const count = known((value) => digits(value, 0));
export const rate = known(short);
export const compact = known((value) => value.toLocaleString("en", { notation: "compact" }));

export const duration = known((seconds) => {
  if (seconds === 0) return "0";
  if (seconds < 1) return `${digits(seconds * 1000, 0)} ms`;
  if (seconds < 120) return `${short(seconds)} s`;
  return seconds < 7200 ? `${short(seconds / 60)} min` : `${short(seconds / 3600)} h`;
});

export const size = known((bytes) => {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, bytes)) / 3));
  return `${short(bytes / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
});

export const clock = (seconds) => new Date(seconds * 1000).toLocaleTimeString("en-GB");
