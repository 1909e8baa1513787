// Ten policies of the usual kinds. Each is evaluated for the benchmarks' handoffs, and none forbids them.
@id("deploys") @approval("security")
forbid (principal, action == Action::"delegate", resource == Agent::"deployer");

@id("payments-two-hops")
forbid (principal, action, resource) when { context.scope.contains("payments:*") && context.depth > 2 };

@id("eu-signed-agents")
forbid (principal, action == Action::"delegate", resource)
when { context.root.groups.contains("eu") }
unless { resource.labels.contains("eu") && resource.signature == "valid" };

@id("plan-first")
forbid (principal, action == Action::"delegate", resource == Agent::"implementer")
unless { context.room.approved.contains({ by: "leads", agent: "planner", action: "plan" }) };

@id("no-contractors-in-production")
forbid (principal in Group::"contractors", action, resource) when { resource.labels.contains("production") };

@id("vault") @approval("security") @quorum("2")
forbid (principal, action == Action::"access", resource == Resource::"vault");

@id("no-refunds")
forbid (principal, action, resource) when { context.skills.contains("refund") && resource.labels.contains("billing") };

@id("no-quarantined-agents")
forbid (principal, action, resource) when { context.chain.containsAny(["crawler", "scraper"]) };

@id("no-bad-signatures")
forbid (principal, action == Action::"delegate", resource) when { resource.signature == "invalid" };

@id("experiments-do-not-delegate")
forbid (principal is Agent, action == Action::"delegate", resource) when { principal.labels.contains("experimental") };
