/**
 * Every `rule` of Legate's own that a refusal can name: what was wrong, and what to do about it. The CLI prints the advice after an
 * error, and `npm run docs` makes docs/reference/rules.md from this. A test fails if the source names any other rule.
 */
export const RULES: Record<string, Record<string, [cause: string, advice: string]>> = {
  "Handing work over": {
    scope_too_wide: [
      "The scope goes beyond what the caller was given, or beyond the receiver's ceiling.",
      "Ask for less, start the task with a wider scope, or widen the `scope` setting that falls short.",
    ],
    no_common_scope: [
      "The request named no scope, and the caller and the receiver have none in common.",
      "Give both a `scope` setting that covers this work.",
    ],
    may_not_delegate: [
      "The caller is disabled, or may not hand work to that agent. For a step-up, or an action with no group, the chain has no person at its root.",
      "Check that the caller is enabled, and that its `delegatesTo` lists the agent.",
    ],
    unknown_delegate: [
      "No enabled agent has that id.",
      "Find the id with `legate agents list`, or register the agent with `legate agents add`.",
    ],
    unknown_resource: [
      "No enabled agent or resource has that id or URL.",
      "Use an id from the hub's `agents` or `resources`.",
    ],
    unknown_room: [
      "The caller is not in that room, or named a room for a handoff that has a parent.",
      "Leave the room out, or ask a participant to add you.",
    ],
    not_in_room: ["A message mentions a person who is not in its room.", "Add the person to the room."],
    mention_interrupted: [
      "The hub stopped or failed after it had posted a message, and before it had given a mentioned agent its task.",
      "Send the message again. Nothing ran.",
    ],
    question_open: [
      "A message mentions an agent that is waiting for the poster's answer, so it could be that answer or a new task.",
      "Post it again with `answers` or `newTask`, or use `legate questions answer` or `legate send`.",
    ],
    no_delegation: [
      "The request needs a task's token, but came with a login token.",
      "Use the token that came with the task, or send the task's reference.",
    ],
    loop: [
      "The agent, or its hub, is already in the chain.",
      "Return a result or ask a question instead of handing the work back.",
    ],
    too_deep: ["The chain would have too many agents.", "Shorten the chain, or raise `limits.depth`."],
    budget_exceeded: [
      "A call or a handoff needs more than a budget above it has left, or a handoff asked for a larger budget than that.",
      "Start the task with a larger budget, ask the user for more, or wait for the next period.",
    ],
    budget_not_enforceable: [
      "A handoff to another hub's agent was given a budget, which this hub could not enforce.",
      "Leave the budget out, and agree on limits with that hub's operator.",
    ],
    unit_mistyped: [
      "A budget names a unit that nothing charges, and leaves out an enforced unit that is spelled almost alike.",
      "Correct the unit, or limit both.",
    ],
    report_changed: [
      "A report of usage has the id of an earlier one, and other amounts.",
      "Give each report its own id, and repeat an id only to retry.",
    ],
    fan_out: [
      "The delegation has too many live or pending handoffs.",
      "Wait for some to end, or raise `limits.fanOut`.",
    ],
    tree_too_large: [
      "The request has led to too many delegations in all.",
      "Split the work into several requests, or raise `limits.tree`.",
    ],
    ttl_too_long: [
      "The delegation would outlast its parent, `delegations.maxTtl` or the grant behind the token.",
      "Ask for a shorter time, or for none.",
    ],
    hub_stopped: [
      "An admin has stopped all work at the hub.",
      "Wait until an admin runs `legate resume`, and then start the work again.",
    ],
    parent_ended: [
      "The delegation, or the grant behind it, was closed or revoked, or has expired.",
      "Start a new task.",
    ],
    replayed: [
      "The delegation has already opened its task, or a peer's grant was used before.",
      "Make a new handoff for each task.",
    ],
  },
  "Policies and approvals": {
    policy_forbids: ["A policy forbids the request.", "Run `legate policy explain` with the chain to see why."],
    policy_error: ["A policy could not be read or evaluated.", "Run `legate policy check`, and correct what it names."],
    approval_needed: [
      "A policy asks for approval at a step that cannot wait, such as a renewal.",
      "Make a new handoff, which can wait for the approval.",
    ],
    approval_pending: [
      "The call, the task, or the group that you tried to remove has an approval open.",
      "Wait until the approval is decided. To go on waiting for a call, make the same call again.",
    ],
    approval_denied: ["An approver denied the request.", "Read their comment with `legate approvals show`."],
    approval_expired: [
      "Nobody approved the request before its deadline.",
      "Send the request again, and tell the approvers.",
    ],
    too_many: [
      "Too many approvals are pending under one delegation, or a user has too many grants.",
      "Settle or revoke some of them first.",
    ],
    content_too_large: ["The request needs approval, but is too large to be shown whole.", "Send less content."],
    content_has_token: [
      "The request needs approval, but holds a secret that the approver could not be shown.",
      "Take the token or credential out of the request.",
    ],
    reserved_action: [
      "An agent asked to have an action approved under the id of a policy.",
      "Give the action another name.",
    ],
    not_a_person: ["An agent or a resource tried to decide an approval.", "Sign in as a user."],
    own_chain: ["The approver is in the chain of the request.", "Ask another member of the group to decide."],
    not_an_approver: [
      "The caller is in none of the groups that were asked, or is not the user who was. Being an admin does not count.",
      "Sign in as someone who was asked.",
    ],
    already_decided: ["The caller has already voted on this approval.", "Wait for the other approvers."],
    already_settled: ["The approval or the question is no longer open.", "Read the room to see how it ended."],
    not_approved: [
      "The message differs from the one that was approved.",
      "Send the approved parts, or make a new handoff.",
    ],
  },
  "Calls to tools": {
    unknown_operation: [
      "The resource does not list that tool or route, or its server does not offer the tool.",
      "List the operations with `legate resources show`.",
    ],
    invalid_input: [
      "The arguments do not fit the schema or the scope template, or a policy cannot read one of them.",
      "Correct the argument that the error names.",
    ],
    invalid_reference: [
      "The task reference is forged or belongs to another agent, or the request has references to several tasks.",
      "Send the one reference that came with the task, with the agent's own credentials.",
    ],
    definition_changed: [
      "The tool differs from its pinned definition.",
      "Ask an admin to run `legate resources review`.",
    ],
    not_governed: [
      "The request or the answer uses a part of MCP that the hub does not govern.",
      "Use only `tools/list` and plain `tools/call` requests.",
    ],
    approval_used: [
      "The call was approved once, and an identical request has already run it.",
      "Use that request's result. Making the call again asks for a new approval.",
    ],
    resource_unavailable: [
      "The hub could not reach the resource, so the call did not run.",
      "Check that the resource, or its `legate connect`, is running, and try again.",
    ],
    resource_credentials: [
      "The resource refused the hub's credential, or the hub could not get one. The call did not run.",
      "Ask an admin to check the resource's `auth`.",
    ],
    resource_refused: [
      "The MCP server answered with an HTTP status of 3xx or 4xx, and no JSON-RPC response.",
      "Check the resource's `url`, and look at the server's log.",
    ],
    too_many_sessions: [
      "Every MCP session that the node may keep is in use. The call did not run.",
      "Wait and try again, or raise `calls.maxSessions`.",
    ],
    outcome_unknown: [
      "The call may have run, but the hub has no answer on record.",
      "Check at the resource whether the call ran before you make it again.",
    ],
    interrupted: [
      "The resource's answer broke off after the call's outcome was recorded.",
      "Read the outcome in the journal before you make the call again.",
    ],
    cancelled: ["The caller cancelled the call.", "If the call had been sent, check at the resource whether it ran."],
    unusable_agent: [
      "The command of a coding agent did not start, failed, or does not speak version 1 of the Agent Client Protocol.",
      "Run the command by itself, and check that it has its option for that protocol.",
    ],
    unusable_server: [
      "The command of a stdio server is missing, exits, or does not speak MCP.",
      "Run the command by itself, and pass the variables that it needs with `--env`.",
    ],
  },
  "Users' accounts": {
    account_not_connected: [
      "The user at the root of the chain has no working account at the resource, or declined to connect one.",
      "Have that user connect it on the console's Accounts page, or with `legate accounts connect`.",
    ],
    account_damaged: [
      "The stored account belongs to another user or resource.",
      "Disconnect the account, and connect it again.",
    ],
    oauth_required: [
      "A token was pasted for a resource that uses OAuth.",
      "Connect the account on the console's Accounts page.",
    ],
    token_required: [
      "An OAuth connection was started for a resource that takes a pasted token.",
      "Give the token to `legate accounts connect`.",
    ],
    session_required: [
      "An OAuth connection was started without a browser session.",
      "Connect the account on the console's Accounts page.",
    ],
    resource_changed: [
      "While the account was being connected, an admin changed the resource, or the attempt was replaced or withdrawn.",
      "Connect the account again.",
    ],
  },
  "Tasks, questions and rooms": {
    not_found: [
      "The object does not exist, or the caller may not see it.",
      "Check the id, and whom you are signed in as.",
    ],
    forbidden: ["The caller may not do this.", "Sign in as someone who may."],
    other_delegation: [
      "The token may read the task, but not change it.",
      "Use a token of the delegation that opened the task.",
    ],
    wrong_skill: ["The handoff is for another skill.", "Make a handoff for the skill that you want."],
    unknown_skill: ["No registered agent has that skill.", "Find the skill's id with `legate agents search`."],
    not_asked: ["The question is for someone else.", "Have the person who was asked answer it."],
    nobody_above: ["The question has reached the top of its chain.", "Answer the question instead of passing it up."],
    foreign_delegator: ["The agent's delegator is at another hub.", "Ask by putting the task in `input-required`."],
    question_withdrawn: [
      "The question was withdrawn before it had an answer.",
      "Ask again if the task still needs the answer.",
    ],
    not_direct: [
      "An agent reported on a task that came through the gateway.",
      "Use A2A's own updates, which the hub records.",
    ],
    not_resumable: [
      "The task did not come through the gateway, or no resumable skill has begun it.",
      "Send the task through the gateway, to a skill with `resumable: true`.",
    ],
    task_held: ["Another replica holds the resumable task.", "Claim it again once that replica's lease has run out."],
    attempt_superseded: ["A later attempt has taken over the resumable task.", "Stop working on it in this process."],
    task_moved: ["The resumable task goes on in another process.", "Let the skill return. It needs no cleaning up."],
    steps_too_large: [
      "A resumable task has too many steps, or their results are too large.",
      "Keep large results elsewhere, and split long work into several tasks.",
    ],
    invalid_step_result: [
      "A step has run, but its result is too large or is not JSON.",
      "Keep the result elsewhere, and return a reference to it.",
    ],
    nested_step: ["A step's function asked, delegated, sent an artifact or began a step.", "Do that outside the step."],
    step_required: ["A resumable skill was about to cause an effect outside a step.", "Put the call in `task.step`."],
    not_started: ["An agent reported on a task before reporting its start.", "Send the `started` report first."],
    erased: ["The content has been erased.", "Look for it in an export from before the erasure."],
    not_reported: ["The agent of a direct call reported only the artifact's name.", "Get the artifact from the agent."],
    url_part: [
      "The artifact only names a URL, which the hub does not fetch.",
      "Fetch the URL yourself if you trust it.",
    ],
    work_is_live: [
      "The content belongs to work that has not ended.",
      "Wait for the work to end, or revoke it, and then erase.",
    ],
  },
  Tokens: {
    no_token: ["The request has no credentials.", "Send a token as `Authorization: Bearer`."],
    invalid_token: [
      "The token is malformed, forged, expired or revoked, or its holder is disabled.",
      "Get a new token.",
    ],
    invalid_api_key: [
      "The API key is unknown, expired or revoked, or its holder may not use one.",
      "Ask an admin for a new key.",
    ],
    insufficient_scope: [
      "The token lacks a scope or a power that the request needs.",
      "Ask for it with `--scope` in `legate send` or `legate login`, or with `scope` at the token endpoint.",
    ],
    wrong_audience: [
      "The token or the grant was made for another receiver.",
      "Get one for this receiver, by a token exchange with its id as `audience`.",
    ],
    wrong_client: [
      "The token or the code belongs to another client.",
      "Send the credentials of the client to which it was issued.",
    ],
    handoff_needs_delegate: [
      "A handoff token came to the hub without its delegate's credentials.",
      "Exchange it at `/token` with the delegate's id and secret.",
    ],
    not_proved: [
      "The request does not prove the key to which its token is bound.",
      "Send a fresh DPoP proof, or the client certificate.",
    ],
    binding_required: [
      "The holder or the receiver accepts only tokens that are bound to a key.",
      "Prove a key with DPoP or a client certificate.",
    ],
    grant_ended: ["The user's grant has expired or was revoked.", "Sign in again."],
    wrong_redirect: [
      "`redirect_uri` differs from the one in the authorization request.",
      "Send the same URI in both requests.",
    ],
    wrong_verifier: [
      "`code_verifier` does not match the challenge.",
      "Send the verifier from which the challenge was made.",
    ],
  },
  "Signing in": {
    wrong_secret: ["The client's secret is wrong.", "Check the id and the secret."],
    wrong_assertion: ["The client assertion is not valid.", "Sign a new one with a key in the principal's `jwks`."],
    wrong_workload_token: [
      "The platform's token does not sign this principal in. The message names the cause.",
      "Check the principal's `workload`, and that the token's only audience is the hub's `url`.",
    ],
    workload_issuer_unavailable: [
      "The hub cannot read the keys of a workload issuer.",
      "Check that issuer's `jwks`, `ca` and `tokenFile`, and that the hub can reach it.",
    ],
    wrong_certificate: [
      "The client certificate is not the principal's.",
      "Check its `certificate` or `certificateName`.",
    ],
    wrong_password: ["The name or the password is wrong.", "Try again, or ask an admin for a new password."],
    unknown_user: ["No user has that name. Only the journal tells this from a wrong password.", "Check the name."],
    disabled: ["The user is disabled.", "Ask an admin to enable the user."],
    wrong_user_code: ["The device code is wrong or has expired.", "Run `legate login` again."],
    signed_out: ["The session ended while a page was open.", "Sign in again."],
    no_session: ["The browser has no session.", "Sign in."],
    invalid_link: ["The one-time link has expired or has been used.", "Get another with `legate console`."],
    link_refused: [
      "This caller cannot get a one-time link.",
      "Use a local user's own API key, or sign in on the hub's sign-in page.",
    ],
    cross_origin: [
      "The session cookie came from a page that is not the hub's.",
      "Open the console at the hub's `url`, or send a token.",
    ],
    idempotency_key_reused: ["The `Idempotency-Key` was used for another request.", "Make a new key for each request."],
    request_in_progress: [
      "The first request with this `Idempotency-Key`, or the first use of an account's callback, is still running.",
      "Repeat it unchanged after `Retry-After`.",
    ],
    request_interrupted: [
      "The hub began the first request with this `Idempotency-Key`, and stopped before it could answer.",
      "Read whether it took effect. If it did not, send it with a new key.",
    ],
    already_answered: [
      "The reply to the first request with this `Idempotency-Key` was erased, or was too large to keep.",
      "Read the object that the request changed.",
    ],
    too_many_idempotency_keys: ["The caller has too many idempotency keys on record.", "Wait until some expire."],
    wrong_csrf: ["The request lacks the session's CSRF token.", "Send the `csrf` of `GET session` as `Legate-CSRF`."],
    wrong_origin: ["A page of another origin called an MCP endpoint.", "Call from a program, with no `Origin` header."],
    sign_in_failed: [
      "The identity provider refused the sign-in, or its reply was not valid.",
      "Check the provider's settings, and try again.",
    ],
    invalid_logout_token: [
      "An identity provider's logout token is not valid, or was used before.",
      "The reply names the check that failed. Compare `issuer`, `clientId` and the clocks.",
    ],
    not_confirmed: [
      "The provider's token is from before the provider refused its user, or is older than `recheck.maxUnconfirmed` or `recheck.maxWithoutToken` allows.",
      "Get a new token from the provider, or sign in again.",
    ],
    not_from_provider: ["The user does not come from an identity provider.", "To end their access, disable them."],
    wrong_state: ["The sign-in began in another browser, or took too long.", "Start again from the sign-in page."],
    provider_unavailable: [
      "The hub cannot use the identity provider.",
      "Check its `issuer`, and that the hub can reach it.",
    ],
    no_subject: ["The provider's token does not identify a person.", "Check `subjectClaim`."],
    no_group: ["The person is in no group that the hub maps.", "Map one of their groups, or set `everyone`."],
    no_groups_claim: [
      "The provider's access token has no groups claim.",
      "Have the provider add the claim to its access tokens.",
    ],
    group_overage: [
      "The person has more groups than the provider puts in a token.",
      "Have the provider send only the application's groups, or use roles.",
    ],
    claim_required: ["The person lacks one of the `requiredClaims`.", "Sign in with the organisation's account."],
  },
  Administration: {
    invalid_request: ["The request is malformed.", "Correct the value that the error names."],
    parse_error: ["The body is not JSON.", "Send valid JSON."],
    in_config: [
      "The principal is defined, or is disabled, in the config file.",
      "Edit the file, and run `legate reload`.",
    ],
    last_admin: ["The change would leave the hub with no enabled admin.", "Add or enable another admin first."],
    config_error: [
      "The config file has a fault, so the reload changed nothing.",
      "Correct what the error names, and reload again.",
    ],
    from_peer: ["The agent belongs to another hub.", "Change the peer's settings in the config file."],
    from_provider: [
      "The user comes from an identity provider.",
      "Change their groups at the provider, or disable them at the hub.",
    ],
    id_taken: [
      "The id belongs, or once belonged, to another principal.",
      "Choose another id. To change one that is still registered, use `edit` in place of `add`.",
    ],
    key_taken: ["Another user has the same API key.", "Leave `apiKey` out, so that the hub makes one."],
    too_many_keys: ["There are too many API keys or signing keys.", "Revoke one that is no longer needed."],
    rotation_under_way: [
      "A new signing key is already waiting to take over.",
      "Wait until `legate keys list` shows it as signing.",
    ],
  },
  "Reaching an agent or a resource": {
    not_configured: [
      "The library lacks a setting, or was given settings that conflict.",
      "Check the options, and `LEGATE_HUB`, `LEGATE_ID` and `LEGATE_SECRET`.",
    ],
    unreachable: [
      "The hub, the agent or the resource did not answer.",
      "Check that it is running, and that its URL is right.",
    ],
    not_a_hub: [
      "The server at the hub's URL did not answer as a hub does.",
      "Check the URL, and any proxy in front of the hub.",
    ],
    task_stalled: [
      "The call to the agent broke off, and its task has not changed since. Some SDKs leave a task so after an exception.",
      "If there was no exception, have any proxy in front of the agent allow long streams.",
    ],
    unusable_card: ["The agent has no card that can be used.", "Run `legate card check` with the agent's URL."],
    wrong_endpoint: [
      "The agent's endpoint answers 404 or 405, or redirects to another origin.",
      "Check the URL in the agent's card, and any proxy in front of the agent. `pin.url` names another URL.",
    ],
    version_mismatch: ["The agent speaks another version of A2A than its card says.", "Set the agent's `pin`."],
    agent_credentials: [
      "The agent refused the hub's credentials, or the hub could not get them.",
      "Check the agent's `auth`.",
    ],
    agent_authentication: [
      "The request does not meet the agent's own security scheme.",
      "Send the credentials that its card asks for.",
    ],
    security_not_met: [
      "The client has no credentials that the agent's card accepts.",
      "Set `agentCredentials`, or call through the gateway.",
    ],
    not_ready: [
      "The agent cannot check tokens, because it has lost contact with the hub.",
      "Check that the agent can reach the hub, and try again.",
    ],
    resource_failed: [
      "The resource answered with an error, or with a body that could not be read.",
      "Look at the resource's log.",
    ],
    invalid_signature: [
      "A push notification is not from that sender for that webhook.",
      "Check `sender` and `url`, and pass the body unchanged.",
    ],
    login_required: [
      "A connector signed in with something other than a login token.",
      "Connect with the agent's own id and secret.",
    ],
    not_a_connected_agent: [
      "The principal is not an agent that may dial the hub.",
      "Register the agent with `--connect`.",
    ],
    browser: ["A browser tried to connect as an agent.", "Use `legate connect` or the library."],
    too_many_replicas: [
      "The agent has too many replicas connected to one node.",
      "Stop a replica, or connect to another node.",
    ],
    replaced: ["Another connector has taken this replica's name.", "Give each connector its own `--replica`."],
  },
  "Other hubs": {
    unknown_peer: [
      "The JWT is from a hub that is not a peer.",
      "Add that hub to `peers`, with its exact `url` as `issuer`.",
    ],
    unknown_key: [
      "The JWT is signed with a key that its issuer does not publish.",
      "Check the peer's key set, and try again.",
    ],
    peer_unavailable: ["The peer's keys cannot be fetched.", "Check the peer with `legate doctor`."],
    invalid_statement: [
      "The peer's JWT is forged, malformed, expired or used.",
      "Check both hubs' clocks with `legate doctor`.",
    ],
    invalid_receipt: [
      "The peer's receipt is malformed, or does not fit its handoff.",
      "Compare the two journals with `legate audit match`.",
    ],
    claims_local: [
      "A chain from a peer names one of this hub's principals.",
      "Do not hand work back to a hub that the chain has left.",
    ],
    not_transitive: ["The chain has a member of a third hub.", "List that hub in the peer's `transitive`."],
    not_offered: ["The agent is not offered to that peer.", "Ask the agent's operator to list it in `inbound.agents`."],
    unmapped_scope: [
      "The receiving hub has no mapping for the scope.",
      "Ask its operator to map the scope in `inbound.scopes`.",
    ],
    content_differs: [
      "A peer's message differs from the one that was approved.",
      "Send the approved parts, or make a new handoff.",
    ],
    skill_differs: [
      "A peer's message names another skill than its grant does.",
      "Make a handoff for the skill that you want.",
    ],
  },
  "Load and faults": {
    rate_limited: ["The principal has made too many requests.", "Wait and try again, or raise `limits.rate`."],
    too_many_requests: [
      "The principal has too many requests under way.",
      "Send fewer at once, or raise `limits.concurrency`.",
    ],
    too_many_streams: ["The principal has too many streams open.", "Close some, or raise `limits.streams`."],
    too_many_bytes: [
      "A large request waited too long behind others.",
      "Wait and try again, or raise `limits.bytesPerCaller` and `limits.bytesInFlight`.",
    ],
    too_slow: [
      "A large body was sent or read too slowly while others waited for its room.",
      "Try again, send the file by URL, or raise `limits.bytesInFlight`.",
    ],
    task_too_large: [
      "The message would take its task past the size that the hub keeps.",
      "Start a new task in the same context, or raise `gateway.maxTaskBytes`.",
    ],
    agent_busy: ["The agent has too many tasks in flight.", "Wait and try again, or raise `limits.tasksPerAgent`."],
    too_many_tasks: [
      "The owner has too many tasks in flight at that agent.",
      "Wait for some to end, or raise `limits.tasksPerOwner`.",
    ],
    too_many_failures: [
      "Too many authentications from this address have failed.",
      "Correct the credentials, since good ones still pass.",
    ],
    too_many_guesses: ["Too many wrong secrets were tried for this client.", "Wait a minute, and check the secret."],
    too_many_attempts: ["Too many wrong passwords or device codes were tried.", "Wait for up to 15 minutes."],
    too_many_exports: ["Too many exports are under way.", "Wait for one to finish."],
    busy: ["Too many passwords are waiting to be checked.", "Try again shortly."],
    overloaded: ["The node is shedding load.", "Try again in a few seconds."],
    draining: [
      "The node is about to stop, and takes no new work. Nothing was started.",
      "Try again in a few seconds, at this node or another.",
    ],
    shutting_down: [
      "The node is stopping, and the task goes on.",
      "Subscribe again, or retry with the same `messageId`.",
    ],
    unavailable: ["The hub or the agent cannot serve the request now.", "Try again shortly."],
    usage_not_ready: [
      "The hub is still adding up its journal, as after an upgrade, and gives no total that is incomplete.",
      "Try again shortly.",
    ],
    store_unavailable: [
      "The database is out of reach, or its disk is full.",
      "Run `legate doctor` on the hub's machine.",
    ],
    internal: ["The hub or the agent failed unexpectedly.", "Look for the cause in its log."],
  },
};

const BY_NAME = new Map(Object.values(RULES).flatMap((rules) => Object.entries(rules)));

export const adviceFor = (rule: string): string | undefined => BY_NAME.get(rule)?.[1];
