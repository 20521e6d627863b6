{% macro values_of(relation, column) %}
  {% if not execute %}{{ return([]) }}{% endif %}
  {{ return(run_query("select distinct " ~ column ~ " from " ~ relation ~ " order by 1").columns[0].values()) }}
{% endmacro %}
