import { Refusal } from "../rpc/errors.ts";

export function busy(): Refusal {
  return new Refusal(
    "session_busy",
    "A turn is running in this session. Wait for its end, or send session/cancel.",
  );
}

export function repeatedPrompt(): Refusal {
  return new Refusal("session_busy", "This session has had a prompt with this promptId. Give each its own.");
}

/** Another user's session looks exactly like one that does not exist. */
export function sessionNotFound(): Refusal {
  return new Refusal("session_not_found", "You have no session with this id. Find yours with session/list.");
}

export function interrupted(): Refusal {
  return new Refusal(
    "turn_interrupted",
    "The gateway stopped during this turn. Load the session to see how far it got; the next prompt goes on from there.",
  );
}

export function claimLost(): Refusal {
  return new Refusal(
    "turn_interrupted",
    "This session was deleted, or this node lost its hold on it. Load it to see where it stands.",
  );
}

export function shuttingDown(): Refusal {
  return new Refusal(
    "shutting_down",
    "The gateway is shutting down, and did not start this. Send it again in a moment.",
  );
}
