// The one dialog, for details and for forms.

import { withoutId } from "./api.js";
import { $, button, focusOn, h, replace } from "./dom.js";

const dialog = $("dialog");
let opener;

export const closeDialog = () => dialog.close();

export function showDialog(title, ...body) {
  if (!dialog.open) opener = document.activeElement.dataset.id;
  replace($("#dialog-title"), title);
  replace($("#dialog-body"), body);
  if (!dialog.open) dialog.showModal();
  (dialog.querySelector("#dialog-body :is(input, select, [autofocus])") ?? $("#dialog-close")).focus();
}

/** `act` takes the form's fields. If it throws, the form stays as it was typed and shows why. */
export function showForm(title, body, verb, act, kind = ".primary") {
  const problem = h("p.notice", { role: "alert" });
  const submit = h(`button${kind}`, verb);
  const form = h("form.stack", body, problem, h("div.row.end", button("Cancel", null, closeDialog), submit));
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (dialog.ariaBusy === "true") return;
    dialog.ariaBusy = submit.ariaDisabled = "true";
    problem.textContent = "";
    try {
      await act(form.elements);
    } catch (error) {
      problem.textContent = withoutId(error) + (error.status ? "" : " The change may or may not have been made.");
      problem.scrollIntoView({ block: "nearest" });
    }
    dialog.ariaBusy = submit.ariaDisabled = "false";
  };
  form.addEventListener("invalid", (event) => event.target.closest("details")?.setAttribute("open", ""), true);
  showDialog(title, form);
}

// A stray click on the backdrop must not throw away what was typed, or a secret that is shown once.
dialog.onclick = (event) => {
  if (event.target === dialog && !dialog.querySelector("form, .secret")) dialog.close();
};
$("#dialog-close").onclick = closeDialog;
dialog.onclose = () => {
  if (dialog.open) return;
  replace($("#dialog-body"));
  const page = $("main > section:not([hidden])");
  if (opener && page && document.activeElement === document.body) focusOn(page, opener); // It was redrawn.
};
