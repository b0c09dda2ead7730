# gorun names this file in APPTAINER_ENV_FILE and SINGULARITY_ENV_FILE. Apptainer and Singularity evaluate it on the host
# whenever they start a container, and pass on what it assigns, even under --cleanenv.
for gorun_name in $GORUN_CONTAINER_VARIABLES; do
  if [[ -v $gorun_name && ! -v APPTAINERENV_$gorun_name && ! -v SINGULARITYENV_$gorun_name ]]; then
    case ${!gorun_name} in
    *[\$\`\\]*) ;; # the runtime would evaluate the value as code
    *) eval "$gorun_name=\$$gorun_name" ;;
    esac
  fi
done
unset gorun_name
