export type ErrorCode =
  | "action_disabled"
  | "action_failed"
  | "agent_not_found"
  | "approval_not_found"
  | "approval_not_open"
  | "cancelled"
  | "computer_ambiguous"
  | "computer_not_found"
  | "computer_offline"
  | "conflict"
  | "directory_not_found"
  | "execution_run_not_allowed"
  | "execution_run_not_found"
  | "invalid_arguments"
  | "invalid_config"
  | "limit_exceeded"
  | "not_a_git_repository"
  | "not_authenticated"
  | "not_found"
  | "options_source_not_supported"
  | "out_of_scope"
  | "outcome_unknown"
  | "permission_denied"
  | "permission_request_not_found"
  | "server_unreachable"
  | "session_active"
  | "session_id_ambiguous"
  | "session_in_terminal"
  | "session_not_found"
  | "session_not_selected"
  | "session_offline"
  | "session_stopped"
  | "unknown_error"
  | "unknown_tool"
  | "unsupported"
  | "unsupported_action";

/** An expected error. The message is our own advice; text from a remote machine belongs in `details`. */
export class Failure extends Error {
  constructor(
    readonly code: ErrorCode,
    message: string,
    readonly details?: Record<string, unknown>,
  ) {
    super(message);
  }

  static from(error: unknown): Failure {
    if (error instanceof Failure) return error;
    return new Failure("unknown_error", error instanceof Error ? error.message : String(error));
  }

  static badCursor(): Failure {
    return new Failure(
      "invalid_arguments",
      "That cursor is damaged or from another tool. Pass it unchanged, or leave it out.",
    );
  }

  /** The same failure, with more to say about what it left behind. */
  adding(advice: string, details: Record<string, unknown>): Failure {
    return new Failure(this.code, `${this.message} ${advice}`, { ...this.details, ...details });
  }

  toJSON(): { errorCode: ErrorCode; error: string; details?: Record<string, unknown> } {
    return { errorCode: this.code, error: this.message, details: this.details };
  }
}

export function hasCode(error: unknown, ...codes: ErrorCode[]): error is Failure {
  return error instanceof Failure && codes.includes(error.code);
}
