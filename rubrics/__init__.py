"""Task and benchmark formats, checklists, rubrics, and all score arithmetic."""
