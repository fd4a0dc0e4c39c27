"""From upload to signature: profiles, the gate, jobs for workers, verdicts and patches."""
