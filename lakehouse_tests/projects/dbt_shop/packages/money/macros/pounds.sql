{% macro pounds(pence) %}({{ pence }} / 100)::decimal(12, 2){% endmacro %}
