import { Refusal } from "../rpc/errors.ts";

export function busy(): Refusal {
  return new Refusal("session_busy", "A turn is running in this session. Wait for its end, or cancel it.");
}

export function promptIdReused(): Refusal {
  return new Refusal("session_busy", "This session has had a prompt with this promptId. Give each its own.");
}

export function drivenBusy(): Refusal {
  return new Refusal("session_busy", "A run is at work in this session. Wait for its end, or cancel it.");
}

/** Another user's session looks exactly like one that does not exist. */
export function sessionNotFound(): Refusal {
  return new Refusal("session_not_found", "You have no session with this id. It may have been deleted.");
}

export function interrupted(): Refusal {
  return new Refusal(
    "turn_interrupted",
    "The gateway stopped during this turn. The session shows how far it got, and the next prompt goes on from there.",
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

export function streamGap(): Refusal {
  return new Refusal(
    "stream_gap",
    "Some updates did not reach this connection. Send session/load to catch up.",
  );
}

export function filesBusy(): Refusal {
  return new Refusal(
    "session_busy",
    "This session's files are being put back, pushed, copied or verified. Try again when that is over.",
  );
}

export function channelsDrained(): Refusal {
  return new Refusal("shutting_down", "The gateway is shutting down. Open this again in a moment.");
}

export function sessionMoved(): Refusal {
  return new Refusal(
    "session_moved",
    "Another node has taken this session, as for a prompt or a push there, and its environment has closed. Open this again.",
  );
}

export function sessionDeleted(): Refusal {
  return new Refusal("session_not_found", "The session was deleted.");
}
