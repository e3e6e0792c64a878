// What the empty stage says, and prompts to start from.

import { byId, make, setText } from "./dom.js";
import { field, fill } from "./form.js";

// In the words that the built-in model was trained on.
const POSTCARD = [
  "purple mountains at sunset, sun on the left",
  "blue sea at night, moon in the middle",
  "golden dunes at noon, sun on the right",
  "green hills at dawn",
];
const BY_TASK = {
  TASK_IMAGE: [
    "a lighthouse in a storm, oil painting",
    "a fox asleep in deep snow, soft morning light",
    "a harbour town as a Roman mosaic",
  ],
  TASK_VIDEO: [
    "Waves break on black rocks at dusk while the camera drifts slowly to the left",
    "Steam curls from a cup of tea beside a rainy window, in close-up",
  ],
  TASK_TEXT: ["Once upon a time,", "The best way to learn a language is", "In the year 2100,"],
};

/** @param {ModelInfo} model */
function examplesFor(model) {
  if (!model.readsText && model.task !== "TASK_TEXT") return [];
  return model.name === "postcard" ? POSTCARD : BY_TASK[model.task];
}

/** @param {ModelInfo} model */
function invitationFor(model) {
  if (model.task === "TASK_TEXT") return "Begin a text, and the model goes on with it.";
  if (model.task === "TASK_VIDEO") return "Describe a scene and how it moves.";
  if (model.needsMask) return "Add an image, paint a mask on it, and describe what goes there.";
  if (!model.readsText) return "This model takes no prompt. Press Generate.";
  if (model.name !== "postcard") return "Describe an image, and watch it form.";
  return "This model paints mountains, hills, sea or dunes, in green, blue, purple, red, golden " +
    "or white, at dawn, noon, sunset or night.";
}

/** @param {ModelInfo} model */
export function invite(model) {
  setText(byId("invitation-text"), invitationFor(model));
  byId("examples").replaceChildren(...examplesFor(model).map((prompt) => {
    const onclick = () => {
      fill({ prompt });
      field("prompt").scrollIntoView({ block: "nearest" });
      byId("generate").focus({ preventScroll: true });
    };
    return make("button", { type: "button", onclick }, prompt);
  }));
}
