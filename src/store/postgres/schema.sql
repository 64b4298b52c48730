-- Version 1, as docs/store-format.md describes it.
--
-- Every change is a procedure that commits by itself. Left to the protocol, the commit would wait
-- for one more message, and a client that was paused before it would keep its locks.

CREATE TABLE fairweave_schema (version bigint NOT NULL);
INSERT INTO fairweave_schema VALUES (1);

CREATE TABLE fairweave_leases (
    name text PRIMARY KEY,
    fence bigint NOT NULL,
    holder text,
    expires timestamptz NOT NULL
);

-- Apart from the leases, so that a long write holds up no renewal.
CREATE TABLE fairweave_stores (
    name text PRIMARY KEY,
    fence bigint NOT NULL,
    writes bigint NOT NULL
);

CREATE TABLE fairweave_rows (
    store text COLLATE "C",
    key bytea,
    value bytea NOT NULL,
    PRIMARY KEY (store, key)
);
ALTER TABLE fairweave_rows ALTER value SET STORAGE EXTERNAL;

-- An index takes no entry past about 2,700 bytes, so it holds the digest of each key.
CREATE TABLE fairweave_state (
    kind bytea,
    digest bytea,
    key bytea NOT NULL,
    version bigint NOT NULL,
    value bytea NOT NULL,
    PRIMARY KEY (kind, digest)
);
ALTER TABLE fairweave_state ALTER value SET STORAGE EXTERNAL;
CREATE SEQUENCE fairweave_versions OWNED BY fairweave_state.version;

-- Gives the new fence, or null while another holds the lease. A fence is at least the time in
-- milliseconds, so none comes twice even if the database is put back to an earlier state.
CREATE PROCEDURE fairweave_take(
    name_ text, process_ text, millis_ bigint, INOUT fence_ bigint DEFAULT NULL
) LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO fairweave_leases VALUES (name_, 0, NULL, '-infinity') ON CONFLICT DO NOTHING;
    UPDATE fairweave_leases
    SET fence = greatest(fence + 1, (extract(epoch FROM clock_timestamp()) * 1000)::bigint),
        holder = concat_ws(' at ', process_, host(inet_client_addr())),
        expires = clock_timestamp() + millis_ * interval '1 millisecond'
    WHERE name = name_ AND expires <= clock_timestamp()
    RETURNING fence INTO fence_;
    IF FOUND THEN
        -- It waits for the old leader's write, if one is under way, and shuts out all later ones.
        INSERT INTO fairweave_stores VALUES (name_, fence_, 0)
        ON CONFLICT (name) DO UPDATE SET fence = fence_, writes = 0;
    END IF;
    COMMIT;
END $$;

-- With no time it gives the lease up, and a renewal that was delayed cannot undo that.
CREATE PROCEDURE fairweave_renew(
    name_ text, fence_ bigint, millis_ bigint, INOUT held_ boolean DEFAULT NULL
) LANGUAGE plpgsql AS $$
BEGIN
    UPDATE fairweave_leases
    SET holder = CASE WHEN millis_ > 0 THEN holder END,
        expires = clock_timestamp() + millis_ * interval '1 millisecond'
    WHERE name = name_ AND fence = fence_ AND holder IS NOT NULL;
    held_ := FOUND;
    COMMIT;
END $$;

-- Makes the write numbered `number_` unless it is made, and gives how many this fence has made, or
-- null if the fence is old. A change puts a key and a value, or removes from one key to another.
CREATE PROCEDURE fairweave_write(
    name_ text, fence_ bigint, number_ bigint, puts_ boolean[], firsts_ bytea[], seconds_ bytea[],
    INOUT writes_ bigint DEFAULT NULL
) LANGUAGE plpgsql AS $$
DECLARE
    change record;
BEGIN
    SELECT writes INTO writes_ FROM fairweave_stores WHERE name = name_ AND fence = fence_ FOR UPDATE;
    IF writes_ = number_ - 1 THEN
        FOR change IN SELECT * FROM unnest(puts_, firsts_, seconds_) AS own (put, one, two) LOOP
            IF change.put THEN
                INSERT INTO fairweave_rows VALUES (name_, change.one, change.two)
                ON CONFLICT (store, key) DO UPDATE SET value = excluded.value;
            ELSE
                DELETE FROM fairweave_rows
                WHERE store = name_ AND key >= change.one AND key < change.two;
            END IF;
        END LOOP;
        writes_ := number_;
    END IF;
    -- A repeat writes too, so its commit waits for the replicas that the first may have missed.
    UPDATE fairweave_stores SET writes = writes_ WHERE name = name_ AND writes_ IS NOT NULL;
    COMMIT;
END $$;

-- Gives the new version, or null if the row was not as expected.
CREATE PROCEDURE fairweave_swap(
    kind_ bytea, key_ bytea, expected_ bigint, value_ bytea, INOUT version_ bigint DEFAULT NULL
) LANGUAGE plpgsql AS $$
DECLARE
    digest_ bytea := sha256(key_);
BEGIN
    -- A row that is not there cannot be locked, so the swaps of one key take turns here.
    PERFORM pg_advisory_xact_lock(1717660018, hashtext(encode(kind_ || digest_, 'hex')));
    IF expected_ IS NOT DISTINCT FROM
        (SELECT version FROM fairweave_state WHERE kind = kind_ AND digest = digest_)
    THEN
        version_ := nextval('fairweave_versions');
        IF value_ IS NULL THEN
            DELETE FROM fairweave_state WHERE kind = kind_ AND digest = digest_;
        ELSE
            INSERT INTO fairweave_state VALUES (kind_, digest_, key_, version_, value_)
            ON CONFLICT (kind, digest) DO UPDATE SET version = version_, value = value_;
        END IF;
    END IF;
    COMMIT;
END $$;
