# shellcheck shell=sh
# For checks that read other people's files, which are not in the repository.
shared=${FAIRWEAVE_SHARED:-../shared}

# has FOLDER WHAT: whether that folder of those files is there. If not, says that WHAT is skipped.
has() {
    [ -d "$shared/$1" ] && return
    echo "SKIPPED: $2. This needs other people's files, and $shared/$1 is absent." \
        "See tests/cases/README.md."
    return 1
}
