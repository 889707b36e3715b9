/** What each step of making a checkout is called while it goes on. */
export const STEP_NAMES = {
  fetch: "Fetching",
  clone: "Checking out",
  pull: "Pulling the image for",
  setup: "Setting up",
  start: "Starting",
};
