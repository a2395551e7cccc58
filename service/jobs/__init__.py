"""The durable job queue, its workers, and the state that workers share through the database."""
