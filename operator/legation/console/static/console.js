"use strict";

const PAUSE = 1500;
const PATIENCE = 6000; // longer than the server waits for the hub, so that a page can say which of the two is silent
const main = document.querySelector("main[data-subject]");
const lost = document.getElementById("lost");
const source = location.href.split("#")[0].replace(/[?&]said=\w+$/, "");
let heardAt = new Date();
let why = "";
let timer;

// Whatever keeps the page from being refreshed, it says so, also in a tab that was asleep.
function showAge() {
  const isStale = Boolean(why) || Date.now() - heardAt > PATIENCE + PAUSE;
  const text = `${why || "The console does not answer."} This page is out of date since ${heardAt.toISOString().slice(11, 19)} UTC.`;
  if (isStale && lost.textContent !== text) lost.textContent = text;
  lost.hidden = !isStale;
  main.classList.toggle("stale", isStale);
}

async function refresh() {
  timer = null;
  if (!document.hidden) {
    try {
      const answer = await fetch(source, {signal: AbortSignal.timeout(PATIENCE)});
      const page = new DOMParser().parseFromString(await answer.text(), "text/html");
      if (page.querySelector("main[data-subject]")) {
        [heardAt, why] = [new Date(), ""];
        take(page);
      } else if (answer.redirected) why = "Your login has expired; reload to log in again.";
      else if (answer.status === 403) why = "The console has been restarted; open the address that it printed.";
      else why = `The console answers with HTTP ${answer.status}.`;
    } catch {
      why = "The console does not answer.";
    }
    showAge();
  }
  timer = setTimeout(refresh, PAUSE);
}

// Swaps in the parts marked data-live that have changed. No field that one types in is inside such a part.
function take(page) {
  const [shown, found] = [main.dataset.subject, page.querySelector("main").dataset.subject];
  const error = page.getElementById("error");
  // A subject only grows, as when a proposal gets its preview. Any other is another object, or another revision.
  const isOther = Boolean(found) && !found.startsWith(shown);
  if (!isOther && found) main.dataset.subject = found;
  document.getElementById("replaced").hidden = !isOther;
  main.classList.toggle("withdrawn", isOther || Boolean(error));
  if (error) why = error.textContent;
  else if (!shown && found) location.replace(source);
  for (const part of document.querySelectorAll(isOther ? "#standing" : "[data-live]")) {
    const fresh = page.getElementById(part.id);
    if (fresh && fresh.outerHTML !== part.outerHTML) swap(part, fresh);
  }
  if (main.querySelector("[role=alert]")) document.querySelector("#said:not(.good, .warn)")?.remove();
}

function swap(part, fresh) {
  const name = (control) => control.getAttribute("aria-label") || control.textContent;
  const focused = part.contains(document.activeElement) ? name(document.activeElement) : null;
  const following = scrollY > 0 && innerHeight + scrollY >= document.body.scrollHeight - 8;
  part.replaceWith(fresh);
  [...fresh.querySelectorAll("a, button")].find((control) => name(control) === focused)?.focus({preventScroll: true});
  if (following && fresh.id === "output") scrollTo(0, document.body.scrollHeight);
}

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm;
  if (question && !confirm(question)) return event.preventDefault();
  const row = event.target.closest("tr[id]");
  if (row) event.target.action = `#${row.id}`; // a browser keeps the fragment through the redirect, and so the place
});

// The deploy form proposes the subnet's ranges, but only in place of nothing or of its own last proposal.
const place = document.querySelector("select#place");
if (place) {
  const ranges = document.getElementById("ranges");
  let proposed = "";
  ranges.addEventListener("input", () => (proposed = ""));
  place.addEventListener("change", () => {
    if (ranges.value === proposed || !ranges.value) ranges.value = proposed = place.selectedOptions[0].dataset.ranges || "";
  });
}

if (main) {
  timer = setTimeout(refresh, PAUSE);
  setInterval(() => document.hidden || showAge(), 1000);
  document.addEventListener("visibilitychange", () => {
    if (document.hidden) return;
    showAge();
    if (timer) {
      clearTimeout(timer);
      refresh();
    }
  });
}
