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
# Apptainer prefers its own variable, which gorun has set, to Singularity's, and this script may not read another file.
if [[ $APPTAINER_ENV_FILE == */container-env-1.sh && $SINGULARITY_ENV_FILE && $SINGULARITY_ENV_FILE != */container-env-1.sh ]]; then
  : "${gorun?the file in SINGULARITY_ENV_FILE would be ignored; name it in APPTAINER_ENV_FILE too}"
fi
