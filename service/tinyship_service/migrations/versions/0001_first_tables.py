"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

INT = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "evaluations",
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("min_accuracy", sa.Double(), nullable=True),
        sa.Column("max_error", sa.Double(), nullable=True),
        sa.Column("max_drop", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("model", name=op.f("pk_evaluations")),
    )
    op.create_table(
        "keys",
        sa.Column("id", INT, nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("asked_by", sa.Text(), nullable=False),
        sa.Column("public_key", sa.LargeBinary(), nullable=True),
        sa.Column("voucher", sa.LargeBinary(), nullable=True),
        sa.Column("trouble", sa.Text(), nullable=True),
        sa.Column("path", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_keys")),
    )
    op.create_table(
        "log_checkpoints",
        sa.Column("size", INT, autoincrement=False, nullable=False),
        sa.Column("note", sa.Text(), nullable=False),
        sa.Column("trust_version", INT, nullable=False),
        sa.Column("signed_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("size", name=op.f("pk_log_checkpoints")),
    )
    op.create_table(
        "log_entries",
        sa.Column("position", INT, autoincrement=False, nullable=False),
        sa.Column("entry", sa.LargeBinary(), nullable=False),
        sa.Column("hashes", sa.LargeBinary(), nullable=False),
        sa.Column("reached", sa.Text(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("event", sa.Text(), nullable=False),
        sa.Column("model", sa.Text(), nullable=True),
        sa.Column("version", sa.Text(), nullable=True),
        sa.Column("profile", sa.Text(), nullable=True),
        sa.Column("release", sa.Text(), nullable=True),
        sa.Column("sha256", sa.Text(), nullable=True),
        sa.Column("device", sa.Text(), nullable=True),
        sa.Column("rollout", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("position", name=op.f("pk_log_entries")),
    )
    op.create_index(
        "ix_log_entries_actor",
        "log_entries",
        ["actor", "position"],
        unique=False,
        sqlite_where=None,
        postgresql_where=None,
    )
    op.create_index(
        "ix_log_entries_device",
        "log_entries",
        ["device", "position"],
        unique=False,
        sqlite_where=sa.text('"device" IS NOT NULL'),
        postgresql_where=sa.text('"device" IS NOT NULL'),
    )
    op.create_index(
        "ix_log_entries_event",
        "log_entries",
        ["event", "position"],
        unique=False,
        sqlite_where=None,
        postgresql_where=None,
    )
    op.create_index(
        "ix_log_entries_model",
        "log_entries",
        ["model", "position"],
        unique=False,
        sqlite_where=sa.text('"model" IS NOT NULL'),
        postgresql_where=sa.text('"model" IS NOT NULL'),
    )
    op.create_index(
        "ix_log_entries_profile",
        "log_entries",
        ["profile", "position"],
        unique=False,
        sqlite_where=sa.text('"profile" IS NOT NULL'),
        postgresql_where=sa.text('"profile" IS NOT NULL'),
    )
    op.create_index(
        "ix_log_entries_reached",
        "log_entries",
        ["reached", "position"],
        unique=False,
        sqlite_where=None,
        postgresql_where=None,
    )
    op.create_index(
        "ix_log_entries_release",
        "log_entries",
        ["release", "position"],
        unique=False,
        sqlite_where=sa.text('"release" IS NOT NULL'),
        postgresql_where=sa.text('"release" IS NOT NULL'),
    )
    op.create_index(
        "ix_log_entries_rollout",
        "log_entries",
        ["rollout", "position"],
        unique=False,
        sqlite_where=sa.text('"rollout" IS NOT NULL'),
        postgresql_where=sa.text('"rollout" IS NOT NULL'),
    )
    op.create_index(
        "ix_log_entries_sha256",
        "log_entries",
        ["sha256", "position"],
        unique=False,
        sqlite_where=sa.text('"sha256" IS NOT NULL'),
        postgresql_where=sa.text('"sha256" IS NOT NULL'),
    )
    op.create_index(
        "ix_log_entries_version",
        "log_entries",
        ["version", "position"],
        unique=False,
        sqlite_where=sa.text('"version" IS NOT NULL'),
        postgresql_where=sa.text('"version" IS NOT NULL'),
    )
    op.create_table(
        "log_pending",
        sa.Column("id", INT, nullable=False),
        sa.Column("entry", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_log_pending")),
    )
    op.create_table(
        "profiles",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("content", sa.JSON(), nullable=False),
        sa.Column("updated_by", sa.Text(), nullable=False),
        sa.Column("updated_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("name", name=op.f("pk_profiles")),
    )
    op.create_table(
        "revision",
        sa.Column("id", INT, nullable=False),
        sa.Column("number", INT, nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_revision")),
    )
    op.create_table(
        "rollouts",
        sa.Column("id", INT, nullable=False),
        sa.Column("versions", sa.JSON(), nullable=False),
        sa.Column("labels", sa.JSON(), nullable=False),
        sa.Column("stages", sa.JSON(), nullable=False),
        sa.Column("approvals", sa.JSON(), nullable=False),
        sa.Column("soak", INT, nullable=False),
        sa.Column("guards", sa.JSON(), nullable=False),
        sa.Column("default_guards", sa.Boolean(), nullable=False),
        sa.Column("windows", sa.JSON(), nullable=False),
        sa.Column("time_zone", sa.Text(), nullable=False),
        sa.Column("max_downloads", INT, nullable=True),
        sa.Column("roll_back", sa.Boolean(), nullable=False),
        sa.Column("no_way_back", sa.Text(), nullable=True),
        sa.Column("created_by", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("holds", sa.Boolean(), nullable=False),
        sa.Column("stage", INT, nullable=False),
        sa.Column("awaiting", sa.Text(), nullable=True),
        sa.Column("approved", sa.Boolean(), nullable=False),
        sa.Column("changed_at", sa.Double(), nullable=False),
        sa.Column("counts", sa.JSON(), nullable=False),
        sa.Column("due_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_rollouts")),
    )
    op.create_table(
        "serving",
        sa.Column("id", INT, autoincrement=False, nullable=False),
        sa.Column("since", sa.Double(), nullable=False),
        sa.Column("until", sa.Double(), nullable=False),
        sa.Column("swept_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_serving")),
    )
    op.create_table(
        "tokens",
        sa.Column("id", INT, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("secret_sha256", sa.LargeBinary(), nullable=False),
        sa.Column("created_by", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=True),
        sa.Column("revoked_at", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_tokens")),
        sa.UniqueConstraint("name", name=op.f("uq_tokens_name")),
        sa.UniqueConstraint("secret_sha256", name=op.f("uq_tokens_secret_sha256")),
    )
    op.create_table(
        "transfers",
        sa.Column("model_sha256", sa.Text(), nullable=False),
        sa.Column("base_sha256", sa.Text(), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=True),
        sa.Column("size", INT, nullable=True),
        sa.Column("related", sa.Boolean(), nullable=True),
        sa.PrimaryKeyConstraint("model_sha256", "base_sha256", name=op.f("pk_transfers")),
    )
    op.create_table(
        "trust",
        sa.Column("version", INT, autoincrement=False, nullable=False),
        sa.Column("fingerprint", sa.LargeBinary(), nullable=False),
        sa.Column("signed", sa.LargeBinary(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("version", name=op.f("pk_trust")),
        sa.UniqueConstraint("fingerprint", name=op.f("uq_trust_fingerprint")),
    )
    op.create_table(
        "trust_imports",
        sa.Column("id", INT, nullable=False),
        sa.Column("signed", sa.LargeBinary(), nullable=False),
        sa.Column("asked_by", sa.Text(), nullable=False),
        sa.Column("distrust_from", INT, nullable=True),
        sa.Column("decided_at", sa.Double(), nullable=True),
        sa.Column("trouble", sa.Text(), nullable=True),
        sa.Column("signed_again", sa.JSON(), nullable=False),
        sa.Column("revoked", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_trust_imports")),
    )
    op.create_table(
        "webhooks",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("url", sa.Text(), nullable=False),
        sa.Column("secret", sa.LargeBinary(), nullable=False),
        sa.Column("created_by", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("log_size", INT, nullable=False),
        sa.Column("trouble", sa.Text(), nullable=True),
        sa.Column("dropped", INT, nullable=False),
        sa.PrimaryKeyConstraint("name", name=op.f("pk_webhooks")),
    )
    op.create_table(
        "workers",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("runtimes", sa.JSON(), nullable=False),
        sa.Column("seen_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("name", name=op.f("pk_workers")),
    )
    op.create_table(
        "console_passes",
        sa.Column("secret_sha256", sa.LargeBinary(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("token_id", INT, nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["token_id"], ["tokens.id"], name=op.f("fk_console_passes_token_id")),
        sa.PrimaryKeyConstraint("secret_sha256", name=op.f("pk_console_passes")),
    )
    op.create_index(op.f("ix_console_passes_expires_at"), "console_passes", ["expires_at"], unique=False)
    op.create_table(
        "enrolment_tokens",
        sa.Column("id", INT, nullable=False),
        sa.Column("secret_sha256", sa.LargeBinary(), nullable=False),
        sa.Column("trust_fingerprint", sa.LargeBinary(), nullable=False),
        sa.Column("profile", sa.Text(), nullable=False),
        sa.Column("labels", sa.JSON(), nullable=False),
        sa.Column("device", sa.Text(), nullable=True),
        sa.Column("uses", INT, nullable=True),
        sa.Column("used", INT, nullable=False),
        sa.Column("created_by", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=True),
        sa.Column("revoked_at", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(["profile"], ["profiles.name"], name=op.f("fk_enrolment_tokens_profile")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_enrolment_tokens")),
        sa.UniqueConstraint("secret_sha256", name=op.f("uq_enrolment_tokens_secret_sha256")),
    )
    op.create_table(
        "releases",
        sa.Column("id", INT, nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("version", sa.Text(), nullable=False),
        sa.Column("profile", sa.Text(), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("size", INT, nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("epoch", INT, nullable=False),
        sa.Column("security_version", INT, nullable=False),
        sa.Column("meta", sa.JSON(), nullable=False),
        sa.Column("uploaded_by", sa.Text(), nullable=False),
        sa.Column("uploaded_at", sa.Double(), nullable=False),
        sa.Column("decided_at", sa.Double(), nullable=True),
        sa.Column("report", sa.LargeBinary(), nullable=False),
        sa.Column("unrunnable", sa.JSON(), nullable=False),
        sa.Column("approved_by", sa.Text(), nullable=True),
        sa.Column("unfit", sa.Text(), nullable=True),
        sa.Column("revoked_because", sa.Text(), nullable=True),
        sa.Column("document_id", sa.LargeBinary(), nullable=True),
        sa.Column("document", sa.LargeBinary(), nullable=True),
        sa.Column("key_id", sa.Text(), nullable=True),
        sa.Column("model_signature", sa.LargeBinary(), nullable=True),
        sa.Column("log_index", INT, nullable=True),
        sa.ForeignKeyConstraint(["profile"], ["profiles.name"], name=op.f("fk_releases_profile")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_releases")),
        sa.UniqueConstraint("document_id", name=op.f("uq_releases_document_id")),
    )
    op.create_index(op.f("ix_releases_model"), "releases", ["model"], unique=False)
    op.create_index(op.f("ix_releases_sha256"), "releases", ["sha256"], unique=False)
    op.create_index(
        "uq_releases_version",
        "releases",
        ["model", "version", "profile"],
        unique=True,
        sqlite_where=sa.text("status != 'rejected'"),
        postgresql_where=sa.text("status != 'rejected'"),
    )
    op.create_table(
        "rollout_points",
        sa.Column("rollout", INT, nullable=False),
        sa.Column("tick", INT, nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.Column("running", INT, nullable=False),
        sa.Column("failed", INT, nullable=False),
        sa.Column("guards", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["rollout"], ["rollouts.id"], name=op.f("fk_rollout_points_rollout")),
        sa.PrimaryKeyConstraint("rollout", "tick", name=op.f("pk_rollout_points")),
    )
    op.create_table(
        "rollout_profiles",
        sa.Column("rollout", INT, nullable=False),
        sa.Column("profile", sa.Text(), nullable=False),
        sa.Column("proven", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["profile"], ["profiles.name"], name=op.f("fk_rollout_profiles_profile")),
        sa.ForeignKeyConstraint(["rollout"], ["rollouts.id"], name=op.f("fk_rollout_profiles_rollout")),
        sa.PrimaryKeyConstraint("rollout", "profile", name=op.f("pk_rollout_profiles")),
    )
    op.create_table(
        "webhook_deliveries",
        sa.Column("webhook", sa.Text(), nullable=False),
        sa.Column("log_index", INT, nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
        sa.Column("attempts", INT, nullable=False),
        sa.Column("due_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(
            ["webhook"], ["webhooks.name"], name=op.f("fk_webhook_deliveries_webhook"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("webhook", "log_index", name=op.f("pk_webhook_deliveries")),
    )
    op.create_table(
        "devices",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("credential_sha256", sa.LargeBinary(), nullable=False),
        sa.Column("token_id", INT, nullable=False),
        sa.Column("enrolled_at", sa.Double(), nullable=False),
        sa.Column("profile", sa.Text(), nullable=False),
        sa.Column("claims", sa.Text(), nullable=True),
        sa.Column("lot", INT, nullable=False),
        sa.Column("presence", sa.Text(), nullable=False),
        sa.Column("held", sa.Text(), nullable=True),
        sa.Column("seen_at", sa.Double(), nullable=False),
        sa.Column("trust_version", INT, nullable=True),
        sa.Column("encodings", INT, nullable=False),
        sa.Column("report_digest", sa.LargeBinary(), nullable=True),
        sa.Column("revision", INT, nullable=False),
        sa.Column("changes", INT, nullable=False),
        sa.ForeignKeyConstraint(["profile"], ["profiles.name"], name=op.f("fk_devices_profile")),
        sa.ForeignKeyConstraint(["token_id"], ["enrolment_tokens.id"], name=op.f("fk_devices_token_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_devices")),
        sa.UniqueConstraint("credential_sha256", name=op.f("uq_devices_credential_sha256")),
        sqlite_with_rowid=False,
    )
    op.create_index(
        "ix_devices_held",
        "devices",
        ["id"],
        unique=False,
        sqlite_where=sa.text("held IS NOT NULL"),
        postgresql_where=sa.text("held IS NOT NULL"),
    )
    op.create_index(op.f("ix_devices_presence_id"), "devices", ["presence", "id"], unique=False)
    op.create_index(op.f("ix_devices_profile_id"), "devices", ["profile", "id"], unique=False)
    op.create_index(op.f("ix_devices_revision"), "devices", ["revision"], unique=False)
    op.create_table(
        "jobs",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("release_id", INT, nullable=True),
        sa.Column("runtime", sa.Text(), nullable=True),
        sa.Column("content", sa.JSON(), nullable=False),
        sa.Column("attempts", INT, nullable=False),
        sa.Column("sent_at", sa.Double(), nullable=False),
        sa.Column("due_at", sa.Double(), nullable=False),
        sa.Column("trouble", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["release_id"], ["releases.id"], name=op.f("fk_jobs_release_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_jobs")),
        sa.UniqueConstraint("release_id", name=op.f("uq_jobs_release_id")),
    )
    op.create_table(
        "attempts",
        sa.Column("device", sa.Text(), nullable=False),
        sa.Column("rollout", INT, nullable=False),
        sa.Column("profile", sa.Text(), nullable=False),
        sa.Column("stage", INT, nullable=False),
        sa.Column("step", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("detail", sa.Text(), nullable=True),
        sa.Column("lease_until", sa.Double(), nullable=True),
        sa.Column("ended_at", sa.Double(), nullable=True),
        sa.Column("before", sa.JSON(), nullable=True),
        sa.ForeignKeyConstraint(["device"], ["devices.id"], name=op.f("fk_attempts_device")),
        sa.ForeignKeyConstraint(["rollout"], ["rollouts.id"], name=op.f("fk_attempts_rollout")),
        sa.PrimaryKeyConstraint("device", "rollout", "profile", name=op.f("pk_attempts")),
        sqlite_with_rowid=False,
    )
    op.create_index(
        "ix_attempts_lease_until",
        "attempts",
        ["lease_until", "rollout", "profile"],
        unique=False,
        sqlite_where=sa.text("lease_until IS NOT NULL"),
        postgresql_where=sa.text("lease_until IS NOT NULL"),
    )
    op.create_index(
        op.f("ix_attempts_rollout_step_profile_stage_ended_at"),
        "attempts",
        ["rollout", "step", "profile", "stage", "ended_at"],
        unique=False,
    )
    op.create_table(
        "labels",
        sa.Column("device", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("value", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["device"], ["devices.id"], name=op.f("fk_labels_device")),
        sa.PrimaryKeyConstraint("device", "key", name=op.f("pk_labels")),
        sqlite_with_rowid=False,
    )
    op.create_index(op.f("ix_labels_key_value_device"), "labels", ["key", "value", "device"], unique=False)
    op.create_table(
        "orders",
        sa.Column("device", sa.Text(), nullable=False),
        sa.Column("id", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["device"], ["devices.id"], name=op.f("fk_orders_device")),
        sa.PrimaryKeyConstraint("device", "id", name=op.f("pk_orders")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "slots",
        sa.Column("device", sa.Text(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("lot", INT, nullable=False),
        sa.Column("pin", sa.Text(), nullable=True),
        sa.Column("running", INT, nullable=True),
        sa.Column("running_document", sa.LargeBinary(), nullable=True),
        sa.Column("previous", INT, nullable=True),
        sa.Column("factory", INT, nullable=True),
        sa.Column("spare", INT, nullable=True),
        sa.Column("active_bank", INT, nullable=True),
        sa.Column("active_state", INT, nullable=True),
        sa.Column("spare_bank", INT, nullable=True),
        sa.Column("spare_state", INT, nullable=True),
        sa.Column("floor_epoch", INT, nullable=False),
        sa.Column("floor_security_version", INT, nullable=False),
        sa.Column("fault", INT, nullable=False),
        sa.Column("metrics", sa.JSON(), nullable=True),
        sa.Column("order_id", sa.LargeBinary(), nullable=True),
        sa.Column("ordered", INT, nullable=True),
        sa.Column("source", sa.Text(), nullable=True),
        sa.Column("rollout", INT, nullable=True),
        sa.Column("update_state", sa.Text(), nullable=True),
        sa.Column("phase", INT, nullable=True),
        sa.Column("failure", INT, nullable=False),
        sa.Column("detail", sa.Text(), nullable=False),
        sa.Column("failed_fetches", INT, nullable=False),
        sa.Column("failed", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["device"], ["devices.id"], name=op.f("fk_slots_device")),
        sa.ForeignKeyConstraint(["running"], ["releases.id"], name=op.f("fk_slots_running")),
        sa.PrimaryKeyConstraint("device", "model", name=op.f("pk_slots")),
        sqlite_with_rowid=False,
    )
    op.create_index(
        "ix_slots_pin",
        "slots",
        ["device"],
        unique=False,
        sqlite_where=sa.text("pin IS NOT NULL"),
        postgresql_where=sa.text("pin IS NOT NULL"),
    )
    op.create_index(op.f("ix_slots_running_device"), "slots", ["running", "device"], unique=False)
    op.create_index(op.f("ix_slots_running_lot"), "slots", ["running", "lot"], unique=False)
    op.create_index(
        "ix_slots_update_state",
        "slots",
        ["update_state", "device"],
        unique=False,
        sqlite_where=sa.text("update_state IS NOT NULL"),
        postgresql_where=sa.text("update_state IS NOT NULL"),
    )
