// A report or a diff can take long, so it is fetched only when something has changed.

let actions = 0;
addEventListener("acted", () => actions++);

/** `key` says what is wanted. `version` changes with what the sandbox does, which may be all the time. */
export function paced(fetch) {
  let last;
  return async (key, version) => {
    const [wanted, began] = [JSON.stringify([key, actions]), performance.now()];
    if (last?.wanted !== wanted || (last.version !== version && began > last.restsUntil)) {
      const value = await fetch(key);
      last = { wanted, version, value, restsUntil: performance.now() + (performance.now() - began) * 4 };
    }
    return last.value;
  };
}
