// Both nodes read the .cedar files in this folder. See docs/reference/policies.md.
// After a change, run: docker compose exec node1 legate policy reload
