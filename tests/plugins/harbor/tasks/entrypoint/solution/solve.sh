#!/bin/bash
cp /run/motto motto
