// Figures and times, in words.

import { element } from "#elements";

export function size(bytes) {
  const step = Math.max(0, Math.min(4, Math.floor(Math.log2(bytes) / 10)));
  return `${Number((bytes / 1024 ** step).toFixed(step && 1))} ${["B", "KiB", "MiB", "GiB", "TiB"][step]}`;
}

export function seconds(milliseconds) {
  return `${(milliseconds / 1000).toFixed(1)} s`;
}

export function counted(count, noun, plural = `${noun}s`) {
  return `${count.toLocaleString()} ${count === 1 ? noun : plural}`;
}

export function clock(timestamp) {
  const time = new Date(timestamp);
  const isToday = time.toDateString() === new Date().toDateString();
  return time.toLocaleString([], { dateStyle: isToday ? undefined : "medium", timeStyle: "medium" });
}

export function moment(timestamp) {
  return element("time.faint", { datetime: timestamp, title: timestamp }, clock(timestamp));
}

export function short(text, most = 300) {
  return text.length > most ? `${text.slice(0, most)}…` : text;
}
