// No implementing before a plan is approved.
// The planner asks for that in mid-task: task.approval("plan", { group: "leads", content: plan }).
@id("plan-first")
forbid (principal, action == Action::"delegate", resource == Agent::"implementer")
unless { context.room.approved.contains({ by: "leads", agent: "planner", action: "plan" }) };
