// What makes deciding safe and quick: a reason outlasts its page, a double click counts once, and keys reach everything.

const DRAFT = "reason ";
const draftOf = (element) => DRAFT + element.dataset.case;

function keepDrafts() {
  const decided = document.getElementById("decided");
  if (decided) localStorage.removeItem(draftOf(decided));
  for (const form of document.querySelectorAll("form[data-case]")) {
    form.elements.reason.value ||= localStorage.getItem(draftOf(form)) ?? "";
  }
}

// Someone else may end a case, or erase it, and then what was typed about it must not stay in the browser.
async function dropStaleDrafts() {
  for (const key of Object.keys(localStorage).filter((each) => each.startsWith(DRAFT))) {
    const response = await fetch(`/cases/${encodeURIComponent(key.slice(DRAFT.length))}`);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (response.status === 410 || page.querySelector("#standing[data-ended]")) localStorage.removeItem(key);
  }
}

addEventListener("input", ({ target }) => {
  if (!target.form?.dataset.case) return;
  if (target.value) localStorage.setItem(draftOf(target.form), target.value);
  else localStorage.removeItem(draftOf(target.form));
});

// The second click of a pair may land on the next case's page.
addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("form[data-case] button")) event.preventDefault();
});

// After Back, a browser shows what was last chosen in a filter, beside the list from before that.
addEventListener("pageshow", () => document.querySelector(".filters")?.reset());

// No single key decides a case: it only chooses a button.
function choose(button) {
  for (const other of button.form.querySelectorAll("button")) other.classList.toggle("chosen", other === button);
  button.form.elements.reason.focus();
}

addEventListener("keydown", (event) => {
  const { key, target } = event;
  const isTyping = target.matches("input, select, textarea");
  if (key === "Enter" && (event.ctrlKey || event.metaKey) && target.form?.dataset.case) {
    event.preventDefault();
    if (!event.repeat) target.form.querySelector(".chosen")?.click();
  } else if (key === "Escape" && isTyping && !event.isComposing) {
    target.blur();
  } else if (!(isTyping || event.ctrlKey || event.metaKey || event.altKey)) {
    const control = [...document.querySelectorAll("[data-key]")].find((each) => each.dataset.key === key);
    if (!control) return;
    event.preventDefault();
    control.closest("details")?.setAttribute("open", "");
    if (control.matches("a")) control.click();
    else if (control.matches("button")) choose(control);
    else control.focus();
  }
});

keepDrafts();
dropStaleDrafts().catch(() => {}); // the next page tries again
