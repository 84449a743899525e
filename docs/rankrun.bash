# Bash completion for rankrun.
# shellcheck shell=bash

_rankrun() {
    # For each flag, the words that may follow it.
    local -A takes
    # BEGIN GENERATED completion
    takes[-c]='<path>'
    takes[--config]='<path>'
    takes[--check]='<nothing>'
    takes[--dry-run]='<nothing>'
    takes[--json]='<nothing>'
    takes[--print-config]='<nothing>'
    takes[--init]='<nothing>'
    takes[--doctor]='<nothing>'
    takes[--status]='<nothing>'
    takes[--stacks]='<nothing>'
    takes[--report]='<path>'
    takes[-v]='<nothing>'
    takes[--verbose]='<nothing>'
    takes[-q]='<nothing>'
    takes[--quiet]='<nothing>'
    takes[-h]='<nothing>'
    takes[--help]='<nothing>'
    takes[--version]='<nothing>'
    takes[-n]='auto cpu gpu xpu'
    takes[--ranks]='auto cpu gpu xpu'
    takes[--start-method]='spawn fork forkserver'
    takes[--preload]=''
    takes[--max-restarts]=''
    takes[--grace]=''
    takes[--timeout]='none'
    takes[--stall-timeout]='none'
    takes[--on-stall]='report fail'
    takes[--keep-dir]='<path>'
    takes[--keep-every]=''
    takes[--output]='lines tagged raw'
    takes[--log-dir]='<path>'
    takes[--stdin]='none'
    takes[--bind]='none numa cores'
    takes[-m]='<nothing>'
    takes[--module]='<nothing>'
    takes[--no-python]='<nothing>'
    takes[--model]='<path>'
    takes[--policy]='cow clone readonly shared'
    takes[--tie]=''
    takes[--device]='cpu cuda'
    takes[--nproc-per-node]='auto cpu gpu xpu'
    takes[--nnodes]=''
    takes[--node-rank]=''
    takes[--master-addr]=''
    takes[--master-port]=''
    takes[--standalone]='<nothing>'
    takes[--rdzv-id]=''
    takes[--rdzv-backend]=''
    takes[--rdzv-endpoint]=''
    takes[--rdzv-conf]=''
    takes[--exit-barrier-timeout]=''
    takes[--local-addr]=''
    takes[--role]=''
    takes[--shutdown-timeout]=''
    takes[--signals-to-handle]=''
    takes[--virtual-local-rank]='<nothing>'
    takes[--run-path]='<nothing>'
    takes[-r]=''
    takes[--redirects]=''
    takes[-t]=''
    takes[--tee]=''
    takes[--log-line-prefix-template]=''
    takes[--local-ranks-filter]=''
    takes[--numa-binding]='node exclusive'
    takes[--monitor-interval]=''
    takes[--event-log-handler]='null'
    # END GENERATED

    # Find the flag whose value is being typed, if any. Bash cuts words at "=" and ":", so join those pieces first.
    local words=() word glue='' flag='' i
    for word in "${COMP_WORDS[@]:1:COMP_CWORD}"; do
        if [[ ${#words[@]} -gt 0 && ($glue || $word == [=:]) ]]; then
            words[-1]+=$word
        else
            words+=("$word")
        fi
        glue=''
        [[ $word == [=:] ]] && glue=yes
    done
    for ((i = 0; i < ${#words[@]} - 1; i++)); do
        word=${words[i]}
        if [[ $flag ]]; then
            flag=''
        elif [[ $word != -?* || $word == -- ]]; then
            return # the rest is the program's, so file names will do
        elif [[ ${takes[${word//_/-}]-<nothing>} != '<nothing>' ]]; then
            flag=${word//_/-}
        fi
    done
    word=${words[-1]}
    if [[ ! $flag && $word == --*=* ]]; then
        flag=${word%%=*}
        flag=${flag//_/-}
    fi

    if [[ $flag && ${takes[$flag]-} != '<'* ]]; then
        compopt +o default 2>/dev/null
        read -r -d '' -a COMPREPLY <<<"$(compgen -W "${takes[$flag]-}" -- "${word##*[=:]}")"
    elif [[ ! $flag && $word == -* ]]; then
        read -r -d '' -a COMPREPLY <<<"$(compgen -W "${!takes[*]}" -- "$word")"
    fi
    return 0
}

complete -o default -F _rankrun rankrun
