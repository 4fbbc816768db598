// A bar below Ray's UI that says which session this is, how it ended and what was skipped.
(() => {
  const COLOURS = { error: "#8c1d18", warning: "#7a4b00", fine: "#263238" };
  const bar = document.createElement("aside");
  bar.id = "replay-banner";
  bar.style.cssText =
    "position:fixed;left:0;right:0;bottom:0;z-index:1250;display:flex;gap:16px;max-height:25vh;" +
    "overflow:auto;padding:6px 16px;font:13px/1.4 Roboto,sans-serif;color:#fff;background:#263238";
  const text = bar.appendChild(document.createElement("span"));
  text.style.flex = "1";
  for (const [label, href] of [["Details", "about"], ["All sessions", "../../../"]]) {
    const link = bar.appendChild(document.createElement("a"));
    Object.assign(link, { textContent: label, href });
    link.style.color = "inherit";
  }
  document.body.append(bar);
  // The text may wrap, and the bar must not hide the end of the page.
  new ResizeObserver(() => (document.body.style.paddingBottom = `${bar.offsetHeight}px`)).observe(bar);

  const { facts } = window.replay;
  const flaws = facts.flaws.length ? ` In this version of Ray's UI, ${facts.flaws.join("; ")}.` : "";

  let told;
  const refresh = async () => {
    let delay = 4000;
    try {
      const answer = await fetch("api/replay/status?wait=0");
      const status = await answer.json();
      if (answer.ok) {
        Object.assign(facts, status);
        const loading = status.loading_percent !== null;
        // A growing session is read again every few seconds, which should not blank the message.
        told = loading ? told : status;
        const news = told?.message ?? `Reading events: ${status.loading_percent}%`;
        text.textContent = `Replay of ${status.namespace}/${status.cluster}. ${news}${flaws}`;
        bar.style.background = COLOURS[(told ?? status).severity];
        delay = loading ? 500 : delay;
      } else {
        text.textContent = status.msg;
      }
    } catch {
      text.textContent = "The replay server does not answer.";
    }
    setTimeout(refresh, delay);
  };
  refresh();
})();
