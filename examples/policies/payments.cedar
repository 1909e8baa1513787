// At most two hops for payments. Any scope that overlaps payments:* counts, "*" included.
@id("payments-two-hops")
forbid (principal, action == Action::"delegate", resource)
when { context.scope.contains("payments:*") && context.depth > 2 };
