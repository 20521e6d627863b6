"""One build: scan, plan, stage, audit, publish. It knows no project, and nothing of Dagster."""
