# shellcheck shell=bash
# Completion for calrun.

_calrun() {
  local current=${COMP_WORDS[COMP_CWORD]} word choices index
  # Find the command, if there is one yet. bash splits --flag=value into three words.
  for ((index = 1; index < COMP_CWORD; ++index)); do
    case ${COMP_WORDS[index]} in
      --route | --group | --memory-limit | --priority | --use-gpu | --device | --options | --trace | --idle-timeout | \
        --compute-limit | --suspend-after | --has | --kill | --suspend | --resume | --set | -u | --unimplemented)
        word=${COMP_WORDS[index]}
        [[ ${COMP_WORDS[index + 1]} == = ]] && ((++index))
        ((++index >= COMP_CWORD)) && break
        word= ;;
      --) ((++index)) && current=-command && break ;;
      -*) ;;
      *) break ;;
    esac
  done
  [[ $current == = ]] && current=

  case ${word-} in
    --route) choices="auto shared direct" ;;
    --priority) choices="low normal high" ;;
    --use-gpu) choices="yes no optional wait" ;;
    --device) choices="all auto" ;;
    --has | -u | --unimplemented) choices="cuda l0 ocl" ;;
    --kill | --suspend | --resume | --set)
      choices=$("$1" --metrics 2>/dev/null | sed -n 's/^calrun_client_memory_bytes.*,pid="\([0-9]*\)",rank.*/\1/p') ;;
    --options | --trace)
      compopt -o filenames 2>/dev/null
      mapfile -t COMPREPLY < <(compgen -f -- "$current")
      return ;;
    --*) choices= ;;
    *)
      if ((index == COMP_CWORD)) && [[ $current == -* && $current != -command ]]; then
        choices=$("$1" --help | grep -E '^ +-' | grep -oE -- '(^ +|,)--[a-z-]+' | tr -d ' ,')
      elif declare -F _command_offset >/dev/null; then
        _command_offset "$index"
        return
      else
        mapfile -t COMPREPLY < <(compgen "$( ((index == COMP_CWORD)) && echo -c || echo -f)" -- "${COMP_WORDS[COMP_CWORD]}")
        return
      fi ;;
  esac
  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$current")
}

complete -F _calrun calrun
