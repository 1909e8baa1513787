// Two members of the group security approve each deployment, within four hours.
@id("deploys-need-security") @approval("security") @quorum("2") @deadline("4h")
forbid (principal, action == Action::"delegate", resource == Agent::"deployer");
