"""Publishing archived messages again, as they were. docs/restore.md says how it resumes."""
